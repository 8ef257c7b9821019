//! The CLI's end of the control socket.

use anyhow::{Context, Result, anyhow};
use limiter_api::reply::{Done, Failure, Page, PageQuery, SSH_HEADER};
use limiter_host::ssh::Session;
use reqwest::{
    Method,
    blocking::{RequestBuilder, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

/// Enough for the largest import.
const TIMEOUT: Duration = Duration::from_secs(300);

/// For a question that the daemon answers however busy it is.
const PROMPT: Duration = Duration::from_secs(5);

pub struct Client {
    http: reqwest::blocking::Client,
    socket: PathBuf,
    session: Option<Session>,
}

impl Client {
    pub fn new(socket: &Path) -> Result<Self> {
        let http = reqwest::blocking::Client::builder()
            .unix_socket(socket)
            .tls_built_in_root_certs(false)
            .timeout(TIMEOUT);
        Ok(Self { http: http.build()?, socket: socket.to_owned(), session: Session::current() })
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("http://limiter/v1/{route}"));
        self.session
            .iter()
            .fold(request, |request, session| request.header(SSH_HEADER, session.to_string()))
    }

    fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        // A daemon that is stopped would take the request, and act on it whenever it wakes.
        let greeting = self.request(Method::GET, "limits").timeout(PROMPT).send();
        greeting.and_then(Response::bytes).map_err(|error| self.explain(error.into()))?;
        let request = request.build()?;
        let doubt = if request.method().is_safe() {
            ""
        } else {
            "\n  the change may still take effect; check before you repeat it"
        };
        let response = self
            .http
            .execute(request)
            .map_err(|error| anyhow!("{}{doubt}", self.explain(error.into())))?;
        if response.status().is_success() {
            return response
                .json()
                .context("the daemon's reply is unreadable; is it another version?");
        }
        Err(anyhow!(response.json::<Failure>().context("the daemon's reply is unreadable")?.error))
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.send(self.request(Method::GET, route))
    }

    pub fn query<T: DeserializeOwned>(&self, route: &str, query: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::GET, route).query(query))
    }

    pub fn put(&self, route: &str, body: &impl Serialize) -> Result<Done> {
        self.send(self.request(Method::PUT, route).json(body))
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::POST, route).json(body))
    }

    pub fn delete(&self, route: &str, query: &impl Serialize) -> Result<Done> {
        self.send(self.request(Method::DELETE, route).query(query))
    }

    pub fn delete_by_body(&self, route: &str, body: &impl Serialize) -> Result<Done> {
        self.send(self.request(Method::DELETE, route).json(body))
    }

    /// Follows the pages of a listing to its end.
    pub fn get_all<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut query = PageQuery { start: None, limit: Some(PageQuery::MAX_LIMIT) };
        loop {
            let page: Page<T> = self.send(self.request(Method::GET, route).query(&query))?;
            all.extend(page.entries);
            query.start = page.next;
            if page.next.is_none() {
                return Ok(all);
            }
        }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let socket = self.socket.display();
        match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
        {
            Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => anyhow!(
                "no limiter daemon is running at {socket}\n  try: limiter run, or name its socket with --socket; limiter detach removes a filter left behind"
            ),
            Some(ErrorKind::PermissionDenied) => anyhow!(
                "permission denied on {socket}\n  try: sudo, or join the group that `socket-group` names"
            ),
            _ => anyhow!("the daemon at {socket} did not answer: {}", error.root_cause()),
        }
    }
}
