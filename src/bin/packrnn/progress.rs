//! What a run shows on standard error.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use packrnn::models::Event;

/// The time between lines where there is no terminal for a bar.
const QUIET: Duration = Duration::from_secs(30);

/// Prints a line on standard error. If that is closed, the work goes on.
pub fn say(line: impl Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

pub struct Progress<'a> {
    folder: &'a Path,
    bar: Option<ProgressBar>,
    /// The loss, smoothed over about twenty steps.
    loss: Option<f64>,
    last_line: Instant,
    /// Whether the folder's log may still be that of a run which this one is to replace.
    has_old_log: bool,
    /// Whether there has been a validation since the curve was drawn.
    is_curve_due: bool,
}

impl<'a> Progress<'a> {
    pub fn new(folder: &'a Path, has_old_log: bool) -> Self {
        let last_line = Instant::now();
        Self { folder, bar: None, loss: None, last_line, has_old_log, is_curve_due: false }
    }

    pub fn show(&mut self, event: &Event) {
        match *event {
            Event::Step { step, planned_steps, epoch, loss, tokens_per_second, .. } => {
                // A step after a validation shows that the save between them is done.
                if std::mem::take(&mut self.is_curve_due) {
                    self.has_old_log = false;
                    self.draw();
                }
                let loss = *self
                    .loss
                    .insert(self.loss.map_or(loss, |earlier| 0.95 * earlier + 0.05 * loss));
                let status =
                    format!("epoch {epoch}, loss {loss:.3}, {tokens_per_second:.0} tokens/s");
                let bar = self.bar.get_or_insert_with(|| {
                    let style =
                        ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg}, {eta} left");
                    let bar = ProgressBar::no_length()
                        .with_style(style.expect("the template is valid"))
                        .with_position(step as u64);
                    bar.reset_eta();
                    bar
                });
                bar.set_length(planned_steps as u64);
                bar.set_position(step as u64);
                if bar.is_hidden() && self.last_line.elapsed() > QUIET {
                    say(format_args!(
                        "{step}/{planned_steps}, {status}, {} left",
                        HumanDuration(bar.eta())
                    ));
                    self.last_line = Instant::now();
                }
                bar.set_message(status);
            }
            Event::Validation { step, epoch, loss, bleu, chrf, ref samples, .. } => {
                let bleu = bleu.map_or(String::new(), |bleu| format!(", BLEU {bleu:.1}"));
                let chrf = chrf.map_or(String::new(), |chrf| format!(", chrF {chrf:.1}"));
                self.line(format!(
                    "Epoch {epoch}, step {step}: validation perplexity {:.2}{bleu}{chrf}",
                    loss.exp()
                ));
                for sample in samples {
                    self.line(format!("  {} -> {}", sample.source, sample.translation));
                }
                // No save follows a validation before the first step.
                self.is_curve_due = step > 0;
            }
            Event::Note { ref text, .. } => self.line(text),
            _ => {}
        }
    }

    pub fn finish(self, has_saved: bool) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
        if self.bar.is_some() && (has_saved || !self.has_old_log) {
            self.draw();
        }
    }

    fn line(&self, line: impl Display) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    /// A picture that cannot be drawn is no reason to lose a run.
    fn draw(&self) {
        if let Err(error) = super::plots::loss_curve(self.folder) {
            self.line(format!("The loss curve was not drawn: {error:#}"));
        }
    }
}
