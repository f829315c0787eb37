//! One connection to the proxy, which carries one request: as it is, or inside a tunnel.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use rustls::{ServerConnection, StreamOwned};
use ureq_proto::http::{Method, Request, StatusCode};
use ureq_proto::server::{RecvRequestResult, Reply};

use super::certificates::Authority;
use crate::network::message::{Headers, HttpErrorKind, HttpRequest, HttpResult};

const CHUNK: usize = 64 << 10;
const LARGEST_HEAD: usize = 64 << 10;
/// The broker has a limit of its own. This one bounds what the monitor holds.
const LARGEST_BODY: usize = 64 << 20;
const TLS_HANDSHAKE: u8 = 0x16;
/// These are about the connection to the proxy.
#[rustfmt::skip]
const NOT_PASSED_ON: &[&str] = &[
    "accept-encoding", "connection", "content-length", "expect", "host", "keep-alive", "proxy-authorization",
    "proxy-connection", "te", "transfer-encoding", "upgrade", "http2-settings",
];

pub(super) fn serve(
    mut connection: TcpStream,
    authority: &Authority,
    send: impl FnOnce(HttpRequest) -> io::Result<HttpResult>,
) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let request = read_request(&mut connection)?;
    let Some(origin) = request.uri().authority().filter(|_| request.method() == Method::CONNECT) else {
        return relay(&mut connection, "", request, send);
    };
    connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    // Some clients tunnel plain HTTP too.
    let mut first = [0];
    if connection.peek(&mut first)? == 0 || first != [TLS_HANDSHAKE] {
        let request = read_request(&mut connection)?;
        return relay(&mut connection, &format!("http://{origin}"), request, send);
    }
    let server = authority.server_for(origin.host().trim_matches(['[', ']'])).map_err(io::Error::other)?;
    let mut tunnel = StreamOwned::new(ServerConnection::new(server).map_err(io::Error::other)?, connection);
    let request = read_request(&mut tunnel)?;
    relay(&mut tunnel, &format!("https://{origin}"), request, send)?;
    tunnel.conn.send_close_notify();
    tunnel.flush()
}

fn relay(
    connection: &mut impl Write,
    origin: &str,
    request: Request<Vec<u8>>,
    send: impl FnOnce(HttpRequest) -> io::Result<HttpResult>,
) -> io::Result<()> {
    let (head, body) = request.into_parts();
    let passed_on = head.headers.iter().filter(|(name, _)| !NOT_PASSED_ON.contains(&name.as_str()));
    let headers =
        passed_on.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec().into())).collect();
    let (method, url) = (head.method.to_string(), format!("{origin}{}", head.uri));
    let (status, headers, body) =
        match send(HttpRequest { method, url, headers, body: body.into(), follow_redirects: false })? {
            Ok(response) => (response.status, response.headers, response.body.into_vec()),
            Err(error) => {
                let is_refusal = matches!(error.kind, HttpErrorKind::Blocked | HttpErrorKind::NotSent);
                (if is_refusal { 403 } else { 502 }, Headers::new(), (error.message + "\n").into_bytes())
            }
        };
    let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let mut response =
        format!("HTTP/1.1 {status} {}\r\nconnection: close\r\n", reason.unwrap_or_default()).into_bytes();
    for (name, value) in
        headers.iter().filter(|(name, _)| name != "content-length" || head.method == Method::HEAD)
    {
        response.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    if head.method != Method::HEAD {
        write!(response, "content-length: {}\r\n", body.len())?;
    }
    connection.write_all(&[&response[..], b"\r\n", &body].concat())
}

fn read_request(connection: &mut (impl Read + Write)) -> io::Result<Request<Vec<u8>>> {
    let (mut reading, mut input, mut chunk) =
        (Reply::new().map_err(io::Error::other)?, Vec::new(), vec![0; CHUNK]);
    let head = loop {
        read_more(connection, &mut input, LARGEST_HEAD)?;
        if let (used, Some(head)) = reading.try_request(&input).map_err(io::Error::other)? {
            input.drain(..used);
            break head;
        }
    };
    let mut reading = match reading.proceed() {
        Some(RecvRequestResult::RecvBody(reading)) if head.method() != Method::CONNECT => reading,
        Some(RecvRequestResult::Send100(waiting)) => {
            let (length, reading) = waiting.accept(&mut chunk).map_err(io::Error::other)?;
            connection.write_all(chunk.get(..length).unwrap_or_default())?;
            reading
        }
        _ => return Ok(head.map(|()| Vec::new())),
    };
    let mut body = Vec::new();
    while !reading.is_ended() {
        let (used, length) = reading.read(&input, &mut chunk).map_err(io::Error::other)?;
        input.drain(..used);
        body.extend(chunk.get(..length).unwrap_or_default());
        if body.len() > LARGEST_BODY {
            connection.write_all(b"HTTP/1.1 413 Content Too Large\r\nconnection: close\r\n\r\n")?;
            return Err(ErrorKind::FileTooLarge.into());
        } else if used == 0 && !reading.is_ended() {
            read_more(connection, &mut input, LARGEST_HEAD)?;
        }
    }
    Ok(head.map(|()| body))
}

fn read_more(connection: &mut impl Read, input: &mut Vec<u8>, most: usize) -> io::Result<()> {
    let mut chunk = [0; 16 << 10];
    match connection.read(&mut chunk)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ if input.len() > most => Err(ErrorKind::FileTooLarge.into()),
        length => input.write_all(chunk.get(..length).unwrap_or_default()),
    }
}
