//! The location cache in the state Redis: each user's latest record, and who is in each cell.
//!
//! It is only a hint. Whoever reads it also asks the database whether the consent still stands.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::meters;
use super::record::{Audience, Record};
use crate::store::{Command, Script, StateRedis, StoreError, now_ms};

static STORE: Script = Script::new(include_str!("store.lua"));
const RECORDS_PER_CALL: usize = 256;
/// A subscription goes on without the cache after this long.
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// The most recently heard of in one cell.
const OCCUPANTS_PER_READ: usize = 50_000;

#[derive(Clone)]
pub struct Cache {
    state: Option<StateRedis>,
    ttl_ms: i64,
}

impl Cache {
    pub fn new(state: Option<StateRedis>, ttl_ms: i64) -> Self {
        Self { state, ttl_ms }
    }

    pub async fn read<U: AsRef<str>>(&self, users: &[U]) -> Result<Vec<Option<Record>>, StoreError> {
        let Some(state) = &self.state else { return Ok(vec![None; users.len()]) };
        let keys: Vec<_> = users.iter().map(|user| key(state, "user:", user.as_ref())).collect();
        let values = promptly(state.get_many(&keys)).await?;
        Ok(values.into_iter().map(|value| Record::decode(&value?)).collect())
    }

    pub async fn read_one(&self, user: &str) -> Result<Option<Record>, StoreError> {
        Ok(self.read(&[user]).await?[0])
    }

    /// The records of those who were lately in a cell.
    pub async fn occupants(&self, cell: &str) -> Result<Vec<(String, Record)>, StoreError> {
        let Some(state) = &self.state else { return Ok(Vec::new()) };
        let command = Command::new("ZREVRANGEBYSCORE", &key(state, "cell:", cell)).arg("+inf").arg(now_ms());
        let users: Vec<String> =
            promptly(state.run(command.arg("LIMIT").arg(0).arg(OCCUPANTS_PER_READ))).await?;
        let records = self.read(&users).await?;
        Ok(users.into_iter().zip(records).filter_map(|(user, record)| Some((user, record?))).collect())
    }

    /// A fix that is shared with nobody is left out, so that its record only erases the one before.
    /// Returns the records, by index, that have withdrawn their user from a cell.
    pub async fn write(&self, records: &[(Arc<str>, Record)]) -> Result<Vec<(usize, String)>, StoreError> {
        let Some(state) = &self.state else { return Ok(Vec::new()) };
        let keys: Vec<_> = records.iter().map(|(user, _)| key(state, "user:", user)).collect();
        let batches = state.batches(keys.iter().map(String::as_str), RECORDS_PER_CALL);
        let now = now_ms();
        let calls = batches.iter().map(|batch| {
            let call = STORE.call(&Vec::from_iter(batch.iter().map(|&index| &keys[index])));
            state.run::<Vec<(usize, Vec<u8>)>>(batch.iter().fold(call, |call, &index| {
                let record = records[index].1.for_audience(Audience::Friends);
                let expiry = record.fix.map_or(now, |fix| fix.received) + self.ttl_ms;
                call.arg(record.encode()).arg((expiry - now).max(1))
            }))
        });
        let count_error = |_: &StoreError| meters::cache_errors().increment(1);
        let replies = try_join_all(calls).await.inspect_err(count_error)?;

        let cell_of = |record: Record| Some(record.public_fix()?.place.cell());
        let (mut commands, mut withdrawn) = (Vec::new(), Vec::new());
        for (batch, public) in batches.iter().zip(replies) {
            for (index, before) in public.into_iter().map(|(at, before)| (batch[at], before)) {
                let (user, record) = &records[index];
                let cell = cell_of(*record);
                if let Some(left) =
                    Record::decode(&before).and_then(cell_of).filter(|old| cell.as_ref() != Some(old))
                {
                    commands.push(Command::new("ZREM", &key(state, "cell:", &left)).arg(&**user));
                    withdrawn.extend(cell.is_none().then_some((index, left)));
                }
                if let Some((cell, fix)) = cell.zip(record.fix) {
                    let cell = key(state, "cell:", &cell);
                    commands.push(Command::new("ZADD", &cell).arg(fix.received + self.ttl_ms).arg(&**user));
                    commands.push(Command::new("ZREMRANGEBYSCORE", &cell).arg("-inf").arg(now));
                    commands.push(Command::new("PEXPIRE", &cell).arg(self.ttl_ms));
                }
            }
        }
        try_join_all(commands.into_iter().map(|command| state.run::<()>(command)))
            .await
            .inspect_err(count_error)?;
        Ok(withdrawn)
    }
}

fn key(state: &StateRedis, kind: &str, name: &str) -> String {
    [state.prefix(), "nearby:1:", kind, name].concat()
}

async fn promptly<T>(read: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let late = |_| Err(StoreError::Redis("no answer in time".into()));
    let outcome = tokio::time::timeout(READ_PATIENCE, read).await.unwrap_or_else(late);
    outcome.inspect_err(|_| meters::cache_errors().increment(1))
}
