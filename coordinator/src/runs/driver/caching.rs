//! Takes results from the cache, and adds to it.

use droveway_workflow::machine::{Assignment, Attempt, Event, Millis, Outcome, Produced};

use super::state::{CacheMiss, Driver};
use super::world::World;
use crate::access::TaskSecrets;
use crate::convert::{to_data, to_value};
use crate::store::{CachedResult, Mutation};

impl<W: World> Driver<W> {
    /// The event that makes the attempt needless, if the cache had its result when the task was evaluated. A retry does
    /// not look again. A miss is noted, so that the task's own result is kept.
    pub(super) fn cache_hit(&mut self, assignment: &Assignment, now: Millis) -> Option<Event> {
        let cache = assignment.plan.cache.as_ref()?;
        let is_fresh = |found: &CachedResult| now < found.until_ms.min(found.at_ms + cache.ttl.as_millis() as u64);
        let Some(hit) = self.turn.cached.take().filter(|found| is_fresh(found) && !assignment.running) else {
            let secrets = TaskSecrets::of(&assignment.node, &self.workflow.namespace, &self.secrets);
            self.cache_misses.insert(assignment.attempt.path.clone(), CacheMiss { cache: cache.clone(), secrets });
            return None;
        };
        let produced = Produced { archive: hit.archive, warnings: hit.warnings };
        Some(Event::Cached { attempt: assignment.attempt.clone(), output: to_data(hit.output), produced })
    }

    pub(super) fn add_to_cache(&mut self, attempt: &Attempt, outcome: &Outcome) {
        let Some(CacheMiss { cache, secrets }) = self.cache_misses.remove(&attempt.path) else { return };
        let Outcome::Succeeded { output, produced } = outcome else { return };
        // If a secret was set since the key was made, the task may have had either value.
        if self.world.secrets_digest(&secrets) != cache.secrets {
            return;
        }
        let at_ms = self.world.now_ms();
        let result = CachedResult {
            output: Some(to_value(output)),
            archive: produced.archive.clone(),
            warnings: produced.warnings.clone(),
            at_ms,
            until_ms: at_ms + cache.ttl.as_millis() as u64,
            namespace: self.summary.namespace.clone(),
        };
        self.turn.commit.add(Mutation::PutCached { key: cache.key.clone(), result: result.clone() });
        let world = self.world.clone();
        self.turn.commit.then(move || world.result_is_cached(&cache.key, &result));
    }
}
