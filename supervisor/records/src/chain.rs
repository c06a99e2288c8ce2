//! The bytes that are hashed and signed. `docs/audit/log.md` says the same in words.
//!
//! A *body* is a JSON object without its closing brace, to which `sig` and `hash` are appended.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};

/// A SHA-256 in lower-case hex.
pub type Hash = [u8; 64];

pub const BEFORE_FIRST: Hash = [b'0'; 64];
pub const HEAD_CONTEXT: &[u8] = b"mcpbox head 1\n";
const RECORD_CONTEXT: &[u8] = b"mcpbox record 1\n";
const SIG_FIELD: &[u8] = b",\"sig\":\"";
const HASH_FIELD: &[u8] = b",\"hash\":\"";

pub fn hash(previous: &Hash, body: &[u8]) -> Hash {
    let digest = Sha256::new().chain_update(previous).chain_update(body).finalize();
    let mut text = BEFORE_FIRST;
    hex::encode_to_slice(digest, &mut text).expect("32 bytes are 64 hex digits");
    text
}

/// Turns a body into a line, and returns the line's hash.
pub fn seal(body: &mut Vec<u8>, previous: &Hash, key: Option<&SigningKey>) -> Hash {
    if let Some(key) = key {
        sign(body, &record_context(previous), key);
    }
    let hash = hash(previous, body);
    for part in [HASH_FIELD, &hash, b"\"}\n"] {
        body.extend_from_slice(part);
    }
    hash
}

/// Splits a line, less its newline, into what was hashed and the hash that it claims.
pub fn unseal(line: &[u8]) -> Option<(&[u8], &Hash)> {
    let (body, hash) = line.strip_suffix(b"\"}")?.split_last_chunk()?;
    Some((body.strip_suffix(HASH_FIELD)?, hash))
}

pub fn record_context(previous: &Hash) -> Vec<u8> {
    [RECORD_CONTEXT, previous].concat()
}

pub fn sign(body: &mut Vec<u8>, context: &[u8], key: &SigningKey) {
    let signature = hex::encode(key.sign(&[context, body].concat()).to_bytes());
    for part in [SIG_FIELD, signature.as_bytes(), b"\""] {
        body.extend_from_slice(part);
    }
}

/// Splits a body that ends in a `sig` field into what was signed and the signature.
pub fn split_signature(body: &[u8]) -> Option<(&[u8], &[u8; 128])> {
    let (signed, signature) = body.strip_suffix(b"\"")?.split_last_chunk()?;
    Some((signed.strip_suffix(SIG_FIELD)?, signature))
}

pub fn is_signed_by(body: &[u8], context: &[u8], key: &VerifyingKey) -> bool {
    let Some((signed, signature)) = split_signature(body) else { return false };
    let mut bytes = [0; 64];
    hex::decode_to_slice(signature, &mut bytes).is_ok()
        && key.verify_strict(&[context, signed].concat(), &Signature::from_bytes(&bytes)).is_ok()
}
