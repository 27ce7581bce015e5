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
    pub async fn write(&self, records: &[(Arc<str>, Record)]) -> Result<(), StoreError> {
        let Some(state) = &self.state else { return Ok(()) };
        let keys: Vec<_> = records.iter().map(|(user, _)| key(state, "user:", user)).collect();
        let batches = state.batches(keys.iter().map(String::as_str), RECORDS_PER_CALL);
        let writes = batches.iter().map(|batch| {
            let keys: Vec<_> = batch.iter().map(|&index| &keys[index]).collect();
            self.write_batch(state, STORE.call(&keys), batch.iter().map(|&index| &records[index]).collect())
        });
        try_join_all(writes).await.map(drop).inspect_err(|_| meters::cache_errors().increment(1))
    }

    async fn write_batch(
        &self,
        state: &StateRedis,
        mut call: Command,
        records: Vec<&(Arc<str>, Record)>,
    ) -> Result<(), StoreError> {
        let now = now_ms();
        let cell_key = |record: Record| Some(key(state, "cell:", &record.public_fix()?.place.cell()));
        let mut commands = Vec::new();
        for (_, record) in &records {
            let record = record.for_audience(Audience::Friends);
            let expiry = record.fix.map_or(now, |fix| fix.received) + self.ttl_ms;
            call = call.arg(record.encode()).arg((expiry - now).max(1));
        }
        let public: Vec<(usize, Vec<u8>)> = state.run(call).await?;
        for (index, old) in public {
            let (user, record) = records[index];
            if let Some(old) = Record::decode(&old).and_then(cell_key)
                && cell_key(*record).as_ref() != Some(&old)
            {
                commands.push(Command::new("ZREM", &old).arg(&**user));
            }
            if let Some((cell, fix)) = cell_key(*record).zip(record.fix) {
                commands.push(Command::new("ZADD", &cell).arg(fix.received + self.ttl_ms).arg(&**user));
                commands.push(Command::new("ZREMRANGEBYSCORE", &cell).arg("-inf").arg(now));
                commands.push(Command::new("PEXPIRE", &cell).arg(self.ttl_ms));
            }
        }
        try_join_all(commands.into_iter().map(|command| state.run::<()>(command))).await.map(drop)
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
