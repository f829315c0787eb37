//! The parts that `&&` joins in a condition, each run by itself to explain the whole.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};

use super::{Condition, prepare};
use crate::args::Truth;
use crate::{Anchors, History, Request};

impl Condition {
    /// The text and the answer of each part. There are none unless the whole is an `&&`.
    pub fn test_parts(
        &self,
        request: &Request,
        history: &History,
        anchors: &Anchors,
    ) -> Vec<(&str, Result<Truth, String>)> {
        let (operands, texts) = (operands(&self.program), split(&self.text.value));
        if operands.len() == 1 || texts.iter().map(|(_, count)| count).sum::<usize>() != operands.len() {
            return Vec::new();
        }
        let mut operands = operands.into_iter();
        let answer = |(text, count)| {
            let answers: Vec<_> = operands
                .by_ref()
                .take(count)
                .map(|operand| self.test_part(operand, request, history, anchors))
                .collect();
            (text, answers.into_iter().try_fold(Truth::Yes, |least, answer| Ok(least.min(answer?))))
        };
        texts.into_iter().map(answer).collect()
    }
}

fn operands(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) if call.func_name == operators::LOGICAL_AND => {
            call.args.iter().flat_map(operands).collect()
        }
        _ => vec![node],
    }
}

/// Each part, and how many operands it has. Text that ends inside quotes or brackets does not parse.
fn split(text: &str) -> Vec<(&str, usize)> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in text.match_indices("&&").map(|(at, _)| at).chain([text.len()]) {
        let part = text.get(start..end).unwrap_or_default().trim();
        if let Ok(parsed) = prepare::parse(part) {
            parts.push((part, operands(&parsed).len()));
            start = end + "&&".len();
        }
    }
    parts
}
