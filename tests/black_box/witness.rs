//! A C2SP witness on loopback, which checks signatures and proofs with none of Paperclip's code.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};

const TIME: u64 = 1_700_000_000;

pub struct Witness {
    pub key: String,
    pub url: String,
    memory: Arc<Mutex<Memory>>,
}

pub struct Memory {
    /// The verifier key of the one log that it knows.
    pub log_key: String,
    pub size: u64,
    root: Vec<u8>,
    /// The status of each answer so far.
    pub answers: Vec<u16>,
    pub behaviour: Behaviour,
    name: String,
    pair: Ed25519KeyPair,
    /// Connections that get no answer.
    pub kept_waiting: Vec<TcpStream>,
}

#[derive(Clone)]
pub enum Behaviour {
    Honest,
    Silent,
    /// It cosigns another text than the checkpoint.
    Careless,
    Answers(u16, String),
}

impl Witness {
    pub fn start(name: &str, log_key: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let memory = Memory {
            log_key,
            size: 0,
            root: Vec::new(),
            answers: Vec::new(),
            behaviour: Behaviour::Honest,
            name: name.into(),
            pair: Ed25519KeyPair::generate().unwrap(),
            kept_waiting: Vec::new(),
        };
        let id = u32::from_be_bytes(memory.id());
        let witness = Self {
            key: format!("{name}+{id:08x}+{}", BASE64_STANDARD.encode(memory.typed_key())),
            url: format!("http://{}/prefix", listener.local_addr().unwrap()),
            memory: Arc::new(Mutex::new(memory)),
        };
        let memory = Arc::clone(&witness.memory);
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| serve(client, &memory)));
        witness
    }

    /// As an item of `audit.publish.to`.
    pub fn destination(&self) -> String {
        format!("{{ witness: '{}', key: '{}' }}", self.url, self.key)
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap()
    }
}

fn serve(mut client: TcpStream, memory: &Mutex<Memory>) {
    let mut reader = BufReader::new(&client);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut body);

    let mut memory = memory.lock().unwrap();
    let (status, answer) = match memory.behaviour.clone() {
        _ if head.first().is_none_or(|line| line != "POST /prefix/add-checkpoint HTTP/1.1") => {
            (405, String::new())
        }
        Behaviour::Silent => return memory.kept_waiting.push(client),
        Behaviour::Answers(status, answer) => (status, answer),
        Behaviour::Careless => (200, memory.cosignature("another text\n")),
        Behaviour::Honest => memory.add_checkpoint(&body).unwrap_or((400, String::new())),
    };
    memory.answers.push(status);
    let headers = format!("Connection: close\r\nLocation: /moved\r\nContent-Length: {}", answer.len());
    let _ = client.write_all(format!("HTTP/1.1 {status} Status\r\n{headers}\r\n\r\n{answer}").as_bytes());
}

impl Memory {
    fn add_checkpoint(&mut self, request: &str) -> Option<(u16, String)> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        let (proof, note) = request.split_once("\n\n")?;
        let old: u64 = proof.lines().next()?.strip_prefix("old ")?.parse().ok()?;
        let proof = proof.lines().skip(1).map(decode).collect::<Option<Vec<_>>>()?;
        let (text, signatures) = note.split_once("\n\n")?;
        let [origin, size, root] = text.lines().collect::<Vec<_>>().try_into().ok()?;
        let (size, root, text): (u64, _, _) = (size.parse().ok()?, decode(root)?, format!("{text}\n"));

        let [name, _, public] = self.log_key.splitn(3, '+').collect::<Vec<_>>().try_into().ok()?;
        let public = UnparsedPublicKey::new(&ED25519, decode(public)?.split_off(1));
        let signs = |line: &str| {
            let signature = line.strip_prefix(&format!("— {name} ")).and_then(decode);
            signature.is_some_and(|signature| public.verify(text.as_bytes(), &signature[4..]).is_ok())
        };
        Some(if origin != name {
            (404, String::new())
        } else if !signatures.lines().any(signs) {
            (403, String::new())
        } else if old > size {
            (400, String::new())
        } else if old != self.size {
            (409, format!("{}\n", self.size))
        } else if !self.is_extended_by(size, &root, proof) {
            (422, String::new())
        } else {
            (self.size, self.root) = (size, root);
            let stranger = format!("— stranger.example {}\n", BASE64_STANDARD.encode([7; 76]));
            (200, stranger + &self.cosignature(&text))
        })
    }

    fn is_extended_by(&self, size: u64, root: &[u8], mut proof: Vec<Vec<u8>>) -> bool {
        let roots = (self.size > 0).then(|| self.roots(self.size, size, true, &mut proof));
        proof.is_empty() && roots.is_none_or(|roots| roots == Some((self.root.clone(), root.to_vec())))
    }

    /// Follows RFC 6962's SUBPROOF from the top, and gives the old and new roots that the proof implies.
    fn roots(
        &self,
        old: u64,
        new: u64,
        is_whole: bool,
        proof: &mut Vec<Vec<u8>>,
    ) -> Option<(Vec<u8>, Vec<u8>)> {
        if old == new {
            let root = if is_whole { self.root.clone() } else { proof.pop()? };
            return Some((root.clone(), root));
        }
        let node =
            |left: &[u8], right: &[u8]| digest(&SHA256, &[&[1], left, right].concat()).as_ref().to_vec();
        let (split, sibling) = (new.next_power_of_two() / 2, proof.pop()?);
        if old <= split {
            let (old, new) = self.roots(old, split, is_whole, proof)?;
            return Some((old, node(&new, &sibling)));
        }
        let (old, new) = self.roots(old - split, new - split, false, proof)?;
        Some((node(&sibling, &old), node(&sibling, &new)))
    }

    fn cosignature(&self, text: &str) -> String {
        let signature = self.pair.sign(format!("cosignature/v1\ntime {TIME}\n{text}").as_bytes());
        let signed = [&self.id()[..], &TIME.to_be_bytes(), signature.as_ref()].concat();
        format!("— {} {}\n", self.name, BASE64_STANDARD.encode(signed))
    }

    fn id(&self) -> [u8; 4] {
        let named = [self.name.as_bytes(), b"\n", &self.typed_key()].concat();
        *digest(&SHA256, &named).as_ref().first_chunk().unwrap()
    }

    fn typed_key(&self) -> Vec<u8> {
        [&[4], self.pair.public_key().as_ref()].concat()
    }
}
