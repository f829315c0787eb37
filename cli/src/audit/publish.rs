//! `paperclip audit publish`, and what a gate has to say of its own publishing and pruning.

use paperclip_runtime::{Delivery, Upkeep};
use serde_json::json;

use crate::blocks::count;
use crate::exit::{Exit, Failure};
use crate::output::{GREEN, Output, RED, diagnostic, note, warn};
use crate::project::Project;
use crate::visible::Line;

/// Publishes the latest checkpoint now, and says what went where.
pub fn publish(project: &Project, out: &mut Output) -> Result<Exit, Failure> {
    let published = project.state()?.publish()?;
    let (checkpoint, deliveries) = (&published.checkpoint, &published.deliveries);
    let took = deliveries.iter().filter(|delivery| delivery.error.is_none()).count();
    let (ok, size) = (took == deliveries.len(), checkpoint.size());
    out.result(&json!({"ok": ok, "checkpoint": checkpoint, "size": size, "deliveries": deliveries}), |out| {
        for Delivery { to, error, alarm, .. } in deliveries {
            let alarm = if *alarm { "ALARM: " } else { "" };
            match error {
                None => writeln!(out, "  {GREEN}✓{GREEN:#} {}", Line(to)),
                Some(why) => writeln!(out, "  {RED}✗{RED:#} {}: {RED}{alarm}{RED:#}{}", Line(to), Line(why)),
            }
        }
        let (lines, all) = (count(size, "line"), count(deliveries.len(), "destination"));
        writeln!(out, "\nThe checkpoint of {lines} reached {took} of {all}.");
    });
    Ok(if ok { Exit::Done } else { Exit::Failed })
}

/// Passes a gate's news on to standard error.
pub fn tell_of_upkeep(news: &Upkeep) {
    match news {
        Upkeep::Delivery(Delivery { to, error: Some(why), alarm: true, .. }) => {
            diagnostic(format_args!("{RED}ALARM{RED:#} from {}: {}", Line(to), Line(why)));
        }
        Upkeep::Delivery(Delivery { to, error: Some(why), .. }) => {
            warn(format_args!("the checkpoint was not published to {to}: {why}"));
        }
        Upkeep::Delivery(Delivery { to, .. }) => note(format_args!("publishing to {to} works again")),
        Upkeep::NotPublished(why) => warn(format_args!("the checkpoint was not published: {why}")),
        Upkeep::NotPruned(why) => warn(format_args!("old records were not dropped: {why}")),
        _ => {}
    }
}
