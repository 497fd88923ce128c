//! Shows on standard error that long work goes on: in a live line on a terminal, and in a plain line
//! now and then in a log.

use std::fmt::Display;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use console::Term;

use crate::output::sanitize;

/// Often enough to look alive.
const REDRAW_PERIOD: Duration = Duration::from_millis(100);
/// Seldom enough that quick work leaves nothing in a log.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// One piece of work. It is shown until this is dropped.
pub(crate) struct Progress {
    amount: Arc<Mutex<Option<Amount>>>,
    stop: Sender<()>,
    /// A thread does the showing, so that work which has stalled is shown too.
    ticker: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
struct Amount {
    done: u64,
    total: Option<u64>,
}

impl Progress {
    pub(crate) fn start(label: impl Display) -> Self {
        let label = sanitize(&label.to_string(), 0).replace('\n', " ");
        let terminal = Term::stderr();
        // Work must go on even if its progress cannot be printed, so errors are dropped.
        if terminal.is_term() && !console::is_dumb() {
            let mut line = LiveLine { terminal, is_drawn: false };
            return Self::ticking(REDRAW_PERIOD, move |amount| line.draw(&label, amount));
        }
        Self::ticking(LOG_PERIOD, move |amount| {
            drop(terminal.write_line(&format!("{label}: {amount}")));
        })
    }

    /// Says how many bytes are done, and of how many if that is known.
    pub(crate) fn set(&self, done: u64, total: Option<u64>) {
        *self.amount.lock().unwrap_or_else(PoisonError::into_inner) = Some(Amount { done, total });
    }

    /// Calls `show` with the amount, in words, after each `period`.
    fn ticking(period: Duration, mut show: impl FnMut(String) + Send + 'static) -> Self {
        let amount = Arc::new(Mutex::new(None::<Amount>));
        let shared = Arc::clone(&amount);
        let (stop, stopped) = mpsc::channel::<()>();
        let ticker = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let amount = *shared.lock().unwrap_or_else(PoisonError::into_inner);
                show(amount.map_or_else(|| "waiting".to_owned(), Amount::in_words));
            }
        });
        Self { amount, stop, ticker: ticker.ok() }
    }
}

impl Drop for Progress {
    /// Waits for the thread, so that the live line is gone before anything else is printed.
    fn drop(&mut self) {
        if self.stop.send(()).is_ok()
            && let Some(ticker) = self.ticker.take()
        {
            drop(ticker.join());
        }
    }
}

/// A line of a terminal that is drawn again and again, and cleared when this is dropped.
struct LiveLine {
    terminal: Term,
    is_drawn: bool,
}

impl LiveLine {
    fn draw(&mut self, label: &str, amount: String) {
        // A line that wraps could not be cleared, so the label is cut to fit.
        let room = usize::from(self.terminal.size().1).saturating_sub(amount.len() + 3);
        let line = format!("{}: {amount}", console::truncate_str(label, room.max(1), "…"));
        drop(self.terminal.clear_line().and_then(|()| self.terminal.write_str(&line)));
        self.is_drawn = true;
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        if self.is_drawn {
            drop(self.terminal.clear_line());
        }
    }
}

impl Amount {
    fn in_words(self) -> String {
        let mebibytes = |bytes: u64| bytes as f64 / (1024.0 * 1024.0);
        let done = mebibytes(self.done);
        match self.total {
            Some(total @ 1..) => {
                let percent = self.done.saturating_mul(100) / total;
                format!("{done:.1} of {:.1} MiB ({percent}%)", mebibytes(total))
            }
            _ => format!("{done:.1} MiB"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_shown_while_it_stalls_and_no_longer_once_it_ends() {
        let (sender, shown) = mpsc::channel();
        let progress =
            Progress::ticking(Duration::from_millis(1), move |amount| sender.send(amount).unwrap());
        assert_eq!(shown.recv().unwrap(), "waiting");
        progress.set(1 << 19, Some(2 << 20));
        let next = shown.iter().find(|amount| amount != "waiting");
        assert_eq!(next.as_deref(), Some("0.5 of 2.0 MiB (25%)"));
        drop(progress);
        shown.try_iter().for_each(drop);
        assert_eq!(shown.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
