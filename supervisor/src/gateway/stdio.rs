//! The gateway's one client on stdin and stdout.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use mcpbox_mcp::{Fault, Frame, scan};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::route::{Router, refusal_of, refusal_to};
use crate::pump::{Reader, Sender, Writer, channel};
use crate::tasks::spawn_owned;

/// How long open requests have once the client has closed its end.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub async fn serve(router: &Rc<Router>) -> Result<()> {
    let (reader, (out, messages)) = (Reader::stdin()?, channel());
    spawn_local(Writer::stdout()?.write_all(messages));
    router.hub.stdout.get_or_init(|| out.clone()).keep_offers();
    let client = Client::new(out.clone());
    // A task of its own, so that a message wakes nothing else.
    let receiving = spawn_owned(receive_all(reader, router.clone(), client.clone()));
    let reading = async {
        receiving.ended().await;
        let finish = async {
            while client.is_busy() {
                client.stop_asking();
                sleep(Duration::from_millis(5)).await;
            }
            Writer::finish(&out).await;
        };
        let _ = timeout(LAST_ANSWERS, finish).await;
    };
    tokio::select! {
        () = reading => {}
        () = out.closed() => {}
    }
    client.close();
    Ok(())
}

async fn receive_all(mut reader: Reader, router: Rc<Router>, client: Rc<Client>) {
    while let Some(frame) = reader.next().await {
        receive(&router, &client, frame, &client.stream);
        let room = async {
            router.unsent.room().await;
            client.stream.room().await;
        };
        tokio::select! {
            biased;
            () = room => {}
            () = reader.hung_up() => {}
        }
    }
}

pub fn receive(router: &Rc<Router>, client: &Rc<Client>, frame: Frame<'_>, out: &Sender) {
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
