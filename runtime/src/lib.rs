//! A guardrail runtime for AI agents.
