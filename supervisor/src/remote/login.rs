//! The OAuth 2.1 authorization code flow, which rmcp carries out.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::state_folder;
use rmcp::transport::auth::{AuthorizationRequest, AuthorizationSession};
use tokio::time::timeout;
use url::Url;

use super::Remote;
use super::callback::Callback;
use super::tokens::{SignIn, Tokens, manager};
use crate::web::is_secure;

const PERSON_LIMIT: Duration = Duration::from_secs(300);

pub struct Options {
    pub port: u16,
    /// An ID and a secret, in place of dynamic registration.
    pub client: Option<(String, Option<String>)>,
    pub scopes: Vec<String>,
    pub allow_private: bool,
}

/// `show` gets the address that the person is to open.
pub async fn sign_in(
    remote: &Remote,
    state: &Path,
    options: Options,
    show: impl FnOnce(&str),
) -> Result<()> {
    ensure!(is_secure(&remote.url), "tokens travel only over https, or to this host");
    let state = state_folder(state)?;
    let callback = Callback::listen(options.port).await?;
    let (mut manager, store) = manager(&remote.resource(), options.allow_private).await?;

    let metadata = manager.resolve_metadata().await?.metadata;
    let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint];
    for endpoint in endpoints.into_iter().chain(&metadata.registration_endpoint) {
        let is_sound = Url::parse(endpoint).is_ok_and(|url| is_secure(&url));
        ensure!(is_sound, "its authorization server names {endpoint}, which is not https");
    }
    manager.set_metadata(metadata);
    let scopes = match options.scopes.is_empty() {
        true => manager.select_initial_scopes(&[]).await,
        false => options.scopes,
    };
    let (id, secret) = match options.client {
        Some(client) => client,
        None => {
            let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
            let client = manager.register_client("mcpbox", &callback.url, &scopes).await;
            let client =
                client.context("cannot register a client: --client-id names one that exists")?;
            (client.client_id, client.client_secret)
        }
    };
    let mut request =
        AuthorizationRequest::new(&callback.url).with_scopes(scopes).with_preregistered_client(id);
    request.client_secret.clone_from(&secret);
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;

    let url = Url::parse(session.get_authorization_url())?;
    show(url.as_str());
    let returned = timeout(PERSON_LIMIT, callback.wait(&url)).await;
    session
        .handle_callback_url(returned.context("nobody signed in within 5 minutes")??.as_str())
        .await?;
    Tokens::of(remote, &state)
        .save(SignIn::taken_from(&store, secret, options.allow_private).await?)
}

/// Gives whether there were any tokens.
pub fn forget(remote: &Remote, state: &Path) -> Result<bool> {
    Tokens::of(remote, state).forget()
}
