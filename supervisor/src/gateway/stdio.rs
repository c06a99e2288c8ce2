//! The gateway's one client on stdin and stdout.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::route::{Router, refusal_of, refusal_to};
use crate::protocol::{Fault, Frame, scan};
use crate::pump::{Outlet, lines, outlet};
use crate::tasks::when_woken;

/// How long open requests have once the client has closed its end.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub async fn serve(router: &Rc<Router>) -> Result<()> {
    let ((mut reader, writer), (out, messages)) = (lines::standard()?, outlet());
    spawn_local(writer.write_all(messages));
    let client = Client::new(out.clone());
    let reading = async {
        while let Some(frame) = reader.next().await {
            receive(router, &client, frame, &out);
            out.room().await;
        }
        let finish = async {
            while client.is_busy() {
                client.stop_asking();
                sleep(Duration::from_millis(5)).await;
            }
            lines::finish(&out).await;
        };
        let _ = timeout(LAST_ANSWERS, finish).await;
    };
    tokio::select! {
        () = reading => {}
        () = when_woken(out.closed()) => {}
    }
    client.close();
    Ok(())
}

fn receive(router: &Rc<Router>, client: &Rc<Client>, frame: Frame<'_>, out: &Outlet) {
    let bytes = match frame {
        Frame::Line(bytes) => bytes,
        Frame::TooLong(remains) => return out.send(refusal_to(remains, Fault::TooLong.into())),
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match scan(bytes) {
        Ok(line) => router.receive(client, &line, out),
        Err(_) if bytes.trim_ascii().is_empty() => {}
        Err(fault) => out.send(refusal_of(bytes, fault.into())),
    }
}
