//! The tokens of one sign-in: stored for their owner alone, and refreshed when they run out.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::{Remote, SHORTEST_MASKED};
use crate::web::choose_cryptography;

/// A token this close to its end is refreshed first.
const MARGIN: u64 = 10;
/// Under the time for which another process waits for the lock.
const REFRESH_LIMIT: Duration = Duration::from_secs(15);
const MASK: &str = "[REDACTED:oauth_token]";

#[derive(Serialize, Deserialize)]
pub struct TokenFile {
    v: u64,
    server: String,
    sign_in: Option<SignIn>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SignIn {
    client_id: String,
    client_secret: Option<String>,
    /// The only authorization server that gets the refresh token.
    issuer: Option<String>,
    allow_private: bool,
    scopes: Vec<String>,
    access_token: String,
    refresh_token: Option<String>,
    /// In seconds since 1970.
    expires_at: Option<u64>,
}

impl Contents for TokenFile {
    const FOLDER: &str = "tokens";
    const MAX_BYTES: usize = 1 << 20;

    fn new(_: &str, source: &str) -> Self {
        Self { v: VERSION, server: source.into(), sign_in: None }
    }

    fn remedy(_: &str) -> String {
        "with `mcpbox login`".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

/// A refresh failed, and says nothing against the sign-in.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

/// A server that is down gives no OAuth error, or one of the two that ask for patience.
fn is_passing(error: &anyhow::Error) -> bool {
    const FINAL: [&str; 4] =
        ["invalid_client", "unauthorized_client", "invalid_scope", "invalid_request"];
    match error.downcast_ref() {
        Some(AuthError::TokenRefreshFailed(why)) => !FINAL.iter().any(|code| why.contains(code)),
        Some(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) | None => false,
        Some(_) => true,
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl SignIn {
    /// What the manager has put in its store.
    pub async fn taken_from(
        store: &InMemoryCredentialStore,
        client_secret: Option<String>,
        allow_private: bool,
    ) -> Result<Self> {
        let stored = store.load().await?.context("no token was issued")?;
        let response = serde_json::to_value(&stored.token_response)?;
        let text = |key: &str| response[key].as_str().map(String::from);
        Ok(Self {
            client_id: stored.client_id,
            client_secret,
            issuer: stored.issuer,
            allow_private,
            scopes: stored.granted_scopes,
            access_token: text("access_token").context("no token was issued")?,
            refresh_token: text("refresh_token"),
            expires_at: response["expires_in"].as_u64().map(|life| now().saturating_add(life)),
        })
    }

    fn is_due(&self) -> bool {
        self.refresh_token.is_some() && self.expires_at.is_some_and(|end| end <= now() + MARGIN)
    }

    async fn refreshed(&self, address: &str) -> Result<Self> {
        let (mut manager, store) = manager(address, self.allow_private).await?;
        let response = json!({
            "access_token": self.access_token, "token_type": "Bearer", "refresh_token": self.refresh_token,
        });
        let (id, response) = (self.client_id.clone(), serde_json::from_value(response)?);
        let stored = StoredCredentials::new(id.clone(), Some(response), self.scopes.clone(), None);
        store.save(stored.with_issuer(self.issuer.clone())).await?;
        ensure!(
            manager.initialize_from_store().await?,
            "it names another authorization server now"
        );
        let mut client = OAuthClientConfig::new(id, address);
        client.client_secret.clone_from(&self.client_secret);
        manager.configure_client(client)?;
        manager.refresh_token().await?;
        Self::taken_from(&store, self.client_secret.clone(), self.allow_private).await
    }
}

/// `address` is the resource that tokens are asked for.
pub async fn manager(
    address: &str,
    allow_private: bool,
) -> Result<(AuthorizationManager, InMemoryCredentialStore)> {
    choose_cryptography();
    let mut manager = match allow_private {
        true => AuthorizationManager::new_allowing_private_addresses(address).await?,
        false => AuthorizationManager::new(address).await?,
    };
    let store = InMemoryCredentialStore::new();
    manager.set_credential_store(store.clone());
    Ok((manager, store))
}

pub struct Tokens {
    resource: String,
    /// That of the URL with its query, and that of the URL without, which serves any query.
    files: [StoreFile<TokenFile>; 2],
    /// Locked during a refresh, so that requests share one.
    current: Mutex<Option<SignIn>>,
    /// The last few access tokens.
    used: RefCell<Vec<String>>,
}

impl Tokens {
    /// They belong to the address, so that no other server that takes its name gets them.
    pub fn of(remote: &Remote, state: &Path) -> Self {
        let (address, resource) = (remote.address(), remote.resource());
        let files = [&resource, &address].map(|url| {
            let key = hex::encode(&Sha256::digest(url)[..16]);
            StoreFile::of(Owner { state, key: &key, id: "", source: &address })
        });
        Self { resource, files, current: Mutex::default(), used: RefCell::default() }
    }

    fn file(&self) -> &StoreFile<TokenFile> {
        let [exact, general] = &self.files;
        if exact.path().exists() { exact } else { general }
    }

    pub fn save(&self, sign_in: SignIn) -> Result<()> {
        let locked = self.files[0].lock()?;
        locked.remove()?;
        locked.write(&TokenFile { sign_in: Some(sign_in), ..self.files[0].fresh() })
    }

    pub fn forget(&self) -> Result<bool> {
        self.file().lock()?.remove()
    }

    /// A token other than `refused`, if there is one or one can be had.
    pub async fn access_token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let is_good = |it: &SignIn| !it.is_due() && refused != Some(&it.access_token);
        let mut current = self.current.lock().await;
        if !current.as_ref().is_some_and(is_good) {
            *current = self.file().read()?.sign_in;
        }
        if current.as_ref().is_some_and(|it| !is_good(it)) {
            *current = self.refresh(is_good).await?;
        }
        let token = current.as_ref().map(|it| it.access_token.clone());
        let mut used = self.used.borrow_mut();
        if let Some(token) =
            token.as_ref().filter(|it| it.len() >= SHORTEST_MASKED && !used.contains(it))
        {
            used.insert(0, token.clone());
            used.truncate(4);
        }
        Ok(token.filter(|token| refused != Some(token)))
    }

    /// Under the file's lock, since a refresh token is often good only once.
    async fn refresh(&self, is_good: impl Fn(&SignIn) -> bool) -> Result<Option<SignIn>> {
        let locked = self.file().lock()?;
        let mut file = self.file().read()?;
        let Some(old) = file.sign_in.as_ref().filter(|it| !is_good(it)) else {
            return Ok(file.sign_in);
        };
        let Some(secret) = &old.refresh_token else { return Ok(file.sign_in) };
        let new = tokio::time::timeout(REFRESH_LIMIT, old.refreshed(&self.resource)).await;
        let told = |error: anyhow::Error| {
            let cause = format!("{error:#}").replace(secret, MASK);
            if is_passing(&error) { Unavailable(cause).into() } else { anyhow!(cause) }
        };
        file.sign_in = Some(new.map_err(|_| Unavailable("it timed out".into()))?.map_err(told)?);
        locked.write(&file)?;
        Ok(file.sign_in)
    }

    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let used = self.used.borrow();
        let found = used.iter().filter(|token| text.contains(*token));
        found.fold(text.into(), |text, token| text.replace(token, MASK).into())
    }
}

#[test]
fn the_released_sample_is_read_whole() {
    mcpbox_base::store::assert_samples_are_rewritten_alike::<TokenFile>();
}
