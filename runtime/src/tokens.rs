//! JSON Web Tokens: one kind says who is calling, and the other what one call may touch.

pub(crate) mod call;
pub(crate) mod provider;
pub(crate) mod revoke;
pub(crate) mod session;

use jsonwebtoken::errors::{Error as JwtError, ErrorKind};
use jsonwebtoken::{Algorithm, Validation};

use crate::error::Problem;

pub(crate) const ISSUER: &str = "paperclip";
pub(crate) const EXPIRED: &str = "token_expired";
/// The code with which a provider's token is put off while that provider's keys are being fetched.
pub const KEYS_PENDING: &str = "provider_keys_pending";

/// jsonwebtoken's defaults allow a minute's leeway, skip `nbf`, and pass a token that has no audience at all.
fn strict(algorithm: Algorithm, issuer: &str, audience: &str) -> Validation {
    // With an embedder's features there may be no default provider, or two. One that is already installed stays.
    let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
    let mut validation = Validation::new(algorithm);
    validation.leeway = 0;
    validation.validate_nbf = true;
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[audience]);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation
}

fn refusal(error: &JwtError) -> Problem {
    let (code, why) = match error.kind() {
        ErrorKind::ExpiredSignature => return expired(),
        ErrorKind::ImmatureSignature => ("token_not_yet_valid", "is not valid yet; check the clock"),
        ErrorKind::InvalidSignature => ("token_altered", "was altered, or signed with another key"),
        ErrorKind::InvalidAudience | ErrorKind::InvalidIssuer => {
            ("token_wrong_audience", "was issued for another project or purpose")
        }
        ErrorKind::InvalidAlgorithm | ErrorKind::InvalidAlgorithmName | ErrorKind::UnsupportedAlgorithm => {
            return wrong_algorithm();
        }
        // The library has no name for an algorithm that it does not know, such as `none`.
        ErrorKind::Json(why) if why.to_string().starts_with("unknown variant") => return wrong_algorithm(),
        ErrorKind::MissingRequiredClaim(name) => {
            return refused("token_malformed", &format!("has no `{name}`"));
        }
        _ => ("token_malformed", "is not a Paperclip token"),
    };
    refused(code, why)
}

fn wrong_algorithm() -> Problem {
    refused("token_wrong_algorithm", "is signed with the wrong algorithm")
}

fn expired() -> Problem {
    refused(EXPIRED, "has expired")
}

fn refused(code: &str, why: &str) -> Problem {
    Problem::new(
        code,
        format!("The token {why}. Get another with `paperclip token issue`, or from your identity provider."),
    )
}
