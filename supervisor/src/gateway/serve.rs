//! `mcpbox serve`, from its start to the last of its servers.

use std::rc::Rc;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use tokio::signal::unix::{SignalKind, signal};

use super::hub::Hub;
use super::registry::Registry;
use super::route::{OWN_TOOLS, Router};
use super::{http, stdio};
use crate::pump::Backlog;
use crate::run::Behind;

pub struct Options {
    pub server: Option<String>,
    pub compact: bool,
    pub http: Option<http::Options>,
}

pub fn router(dirs: Dirs, options: &Options) -> Result<Router> {
    let keeps_names = options.server.is_some();
    let reserved = if options.compact && keeps_names { &OWN_TOOLS[..] } else { &[] };
    let hub = Hub::new(Some(Behind::Serve), reserved);
    Ok(Router {
        registry: Registry::open(dirs, options.server.as_deref(), hub.clone())?,
        hub,
        is_compact: options.compact,
        is_private: options.http.is_none(),
        parked: Rc::default(),
        unsent: Backlog::default(),
    })
}

pub async fn serve(options: Options) -> Result<()> {
    let router = Rc::new(router(Dirs::from_env()?, &options)?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let reload_on_hang_up = async {
        while hang_up.recv().await.is_some() {
            router.registry.reload();
        }
    };
    let clients = async {
        match options.http {
            Some(options) => http::serve(router.clone(), options).await,
            None => stdio::serve(&router).await,
        }
    };
    let outcome = tokio::select! {
        outcome = clients => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        () = reload_on_hang_up => Ok(()),
        () = router.registry.follow() => Ok(()),
    };
    router.registry.shut_down().await;
    outcome
}
