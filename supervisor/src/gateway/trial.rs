//! The gateway with no transport, for the fuzz targets.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper::HeaderMap;
use mcpbox_base::dirs::Dirs;
use mcpbox_mcp::Frame;

use super::client::Client;
use super::http::{self, Access};
use super::{serve, stdio};
use crate::pump::channel;

/// All that a client gets at once for these lines.
pub fn answers(dirs: Dirs, lines: &[u8], compact: bool) -> Vec<String> {
    let converse = async {
        let router =
            Rc::new(serve::router(dirs, &serve::Options { server: None, compact, http: None })?);
        let (out, mut answers) = channel();
        let client = Client::new(out.clone());
        for line in lines.split(|&byte| byte == b'\n') {
            stdio::receive(&router, &client, Frame::Line(line.into()), &out);
            tokio::task::yield_now().await;
        }
        client.close();
        let next = || match answers.poll_next(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => answer,
            Poll::Pending => None,
        };
        Ok(std::iter::from_fn(next).collect())
    };
    crate::tasks::run(converse).unwrap()
}

pub fn admits(headers: &HeaderMap, token: &str) -> bool {
    let options = http::Options {
        address: "0.0.0.0:80".into(),
        token: Some(token.into()),
        hosts: vec!["box.test".into()],
        origins: vec!["https://app.test".into()],
        max_body: 0,
        max_sessions: 0,
        idle_timeout: Duration::ZERO,
    };
    let access = Access::new(&options, options.address.parse().unwrap()).unwrap();
    access.shared_with(headers);
    access.check_origin(headers).and(access.check_token(headers)).is_ok()
}
