//! The API's methods by name, and `batch`, which calls several.

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::protocol::{Empty, Error, ErrorCode};

pub(super) const BATCH: &str = "batch";
const MAX_BATCH: usize = 10_000;
/// How many commands of a parallel batch, or channels of a broadcast, are under way at once.
pub const IN_FLIGHT: usize = 256;

type Json = Box<RawValue>;
type Handler = Box<dyn Fn(&RawValue) -> BoxFuture<'static, Result<Json, Error>> + Send + Sync>;

struct Method {
    handler: Handler,
    successes: Counter,
    duration: Histogram,
}

/// The registry of API methods.
#[derive(Default)]
pub struct Methods(BTreeMap<&'static str, Method>);

/// What a call gives, under the key that names its kind.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T> {
    Result(T),
    Error(Error),
}

impl<T> From<Result<T, Error>> for Outcome<T> {
    fn from(result: Result<T, Error>) -> Self {
        result.map_or_else(Self::Error, Self::Result)
    }
}

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(borrow)]
    commands: Vec<&'a RawValue>,
    #[serde(default)]
    parallel: bool,
}

impl Methods {
    /// Adds a method. Parameters that do not fit `Request` are error 107, and a result of `()` is `{}`.
    /// A call runs to its end even if the caller hangs up.
    pub fn add<Request, Response, Call>(
        &mut self,
        name: &'static str,
        handler: impl Fn(Request) -> Call + Send + Sync + 'static,
    ) where
        Request: DeserializeOwned,
        Response: Serialize,
        Call: Future<Output = Result<Response, Error>> + Send + 'static,
    {
        describe_counter!("ringway_api_calls_total", "HTTP API calls by method and error code (0: none)");
        describe_histogram!("ringway_api_call_duration_seconds", "Time taken by HTTP API calls");
        let method = Method {
            handler: Box::new(move |params| {
                let call = parse(params).map(&handler);
                async move { encode(&call?.await?) }.boxed()
            }),
            successes: counter!("ringway_api_calls_total", "method" => name, "code" => "0"),
            duration: histogram!("ringway_api_call_duration_seconds", "method" => name),
        };
        assert!(self.0.insert(name, method).is_none(), "the API method {name} is added twice");
    }

    /// [`Self::add`] for a handler that takes a clone of `state`.
    pub fn add_with<State, Request, Response, Call>(
        &mut self,
        state: &State,
        name: &'static str,
        handler: impl Fn(State, Request) -> Call + Send + Sync + 'static,
    ) where
        State: Clone + Send + Sync + 'static,
        Request: DeserializeOwned,
        Response: Serialize,
        Call: Future<Output = Result<Response, Error>> + Send + 'static,
    {
        let state = state.clone();
        self.add(name, move |request| handler(state.clone(), request));
    }

    /// Every method's name.
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied().chain([BATCH])
    }

    pub(super) async fn call(&self, name: &str, params: &RawValue) -> Result<Json, Error> {
        let (&name, method) = self.0.get_key_value(name).ok_or(ErrorCode::MethodNotFound)?;
        let started = Instant::now();
        let result = (method.handler)(params).await;
        method.duration.record(started.elapsed());
        match &result {
            Ok(_) => method.successes.increment(1),
            Err(error) => {
                counter!("ringway_api_calls_total", "method" => name, "code" => error.code.to_string())
                    .increment(1);
            }
        }
        result
    }

    /// Runs `{"commands": [{method: params}, ...]}`. One command's failure does not stop the others.
    pub(super) async fn batch(&self, params: &RawValue) -> Result<Json, Error> {
        let batch: Batch = parse(params)?;
        if batch.commands.len() > MAX_BATCH {
            return Err(ErrorCode::BadRequest
                .because(format_args!("the batch has more than the limit of {MAX_BATCH} commands")));
        }
        let calls: Vec<_> = batch.commands.iter().map(|command| self.batched(command)).collect();
        let in_flight = if batch.parallel { IN_FLIGHT } else { 1 };
        let replies: Vec<_> = stream::iter(calls).buffered(in_flight).collect().await;
        encode(&BTreeMap::from([("replies", replies)]))
    }

    async fn batched(&self, command: &RawValue) -> BTreeMap<String, Json> {
        let call = async {
            let mut fields: BTreeMap<String, Option<&RawValue>> = parse(command)?;
            fields.retain(|name, params| name != "id" && params.is_some());
            match (fields.pop_first(), fields.is_empty()) {
                (Some((name, Some(params))), true) => Ok((name.clone(), self.call(&name, params).await?)),
                _ => Err(ErrorCode::BadRequest.because("a command must name exactly one method")),
            }
        };
        let failed = |error: Error| ("error".into(), to_raw_value(&error).expect("an error serialises"));
        BTreeMap::from([call.await.unwrap_or_else(failed)])
    }
}

/// Reads a method's parameters, or gives error 107 with the cause.
pub fn parse<'a, T: Deserialize<'a>>(params: &'a RawValue) -> Result<T, Error> {
    serde_json::from_str(params.get()).map_err(|error| ErrorCode::BadRequest.because(error))
}

fn encode(result: &impl Serialize) -> Result<Json, Error> {
    match to_raw_value(result) {
        Ok(json) if json.get() == "null" => to_raw_value(&Empty {}),
        json => json,
    }
    .map_err(|error| ErrorCode::NotAvailable.because(error))
}
