//! How the rest of the daemon reaches the engine.

use crate::{feature::Features, running::Engine, view::View};
use anyhow::{Context, Result, anyhow};
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot, watch};

type Latest<F> = Arc<View<<F as Features>::Reports>>;
type Job<F> = Box<dyn FnOnce(&mut Engine<F>, &watch::Sender<Latest<F>>) + Send>;

const STOPPED: &str = "the daemon is stopping";

pub struct Handle<F: Features> {
    jobs: mpsc::UnboundedSender<Job<F>>,
    view: watch::Receiver<Latest<F>>,
}

impl<F: Features> Clone for Handle<F> {
    fn clone(&self) -> Self {
        Self { jobs: self.jobs.clone(), view: self.view.clone() }
    }
}

impl<F: Features> Handle<F> {
    /// Gives the engine a thread of its own, since its work blocks on the disk and the kernel.
    pub fn spawn(mut engine: Engine<F>) -> Result<Self> {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job<F>>();
        let (publisher, view) = watch::channel(Arc::new(engine.view()));
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            // The jobs that waited during one piece of its own work come before the next, and no more.
            let mut waiting = 0;
            while !engine.has_stopped {
                if engine.has_own_work() && waiting == 0 {
                    engine.do_own_work();
                    publisher.send_replace(Arc::new(engine.view()));
                    waiting = queue.len();
                    continue;
                }
                let Some(job) = queue.blocking_recv() else { break };
                job(&mut engine, &publisher);
                waiting = waiting.saturating_sub(1);
            }
        })?;
        Ok(Self { jobs, view })
    }

    /// The state after the last job. It never waits, so a long job cannot hold up a scrape.
    pub fn view(&self) -> Latest<F> {
        self.view.borrow().clone()
    }

    /// The first state of which `holds` is true, from the present one on.
    pub async fn view_when(&self, holds: impl Fn(&View<F::Reports>) -> bool) -> Result<Latest<F>> {
        Ok(self.view.clone().wait_for(|view| holds(view)).await.context(STOPPED)?.clone())
    }

    fn send<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine<F>) -> T + Send + 'static,
    ) -> Result<oneshot::Receiver<T>> {
        let (reply, answer) = oneshot::channel();
        let job: Job<F> = Box::new(move |engine, publisher| {
            let result = job(engine);
            publisher.send_replace(Arc::new(engine.view()));
            reply.send(result).ok();
        });
        self.jobs.send(job).map_err(|_| anyhow!(STOPPED))?;
        Ok(answer)
    }

    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine<F>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(job)?.await.context(STOPPED)?
    }

    /// For a job that cannot fail.
    pub async fn run(&self, job: impl FnOnce(&mut Engine<F>) + Send + 'static) -> Result<()> {
        self.send(job)?.await.context(STOPPED)
    }

    /// For a job that only reads. It is skipped if the caller has given up, so no backlog builds.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine<F>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let waiting = Arc::new(());
        let caller = Arc::downgrade(&waiting);
        self.call(move |engine| caller.upgrade().context("nobody waits").and_then(|_| job(engine)))
            .await
    }

    /// As [`Self::run`], from a thread.
    pub fn run_blocking(&self, job: impl FnOnce(&mut Engine<F>) + Send + 'static) -> Result<()> {
        self.send(job)?.blocking_recv().context(STOPPED)
    }

    pub async fn stopped(&self) {
        self.jobs.closed().await;
    }
}
