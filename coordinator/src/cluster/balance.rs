//! Who should own what. A member's load is the number of its namespaces.

use std::collections::BTreeMap;

use crate::namespace::Namespace;
use crate::store::View;

/// Of the members that are not leaving.
fn loads(view: &View) -> BTreeMap<u64, usize> {
    let staying = view.members.iter().filter(|(_, member)| !member.is_leaving);
    let mut loads: BTreeMap<u64, usize> = staying.map(|(epoch, _)| (*epoch, 0)).collect();
    for owner in view.namespaces.values().filter_map(|ownership| ownership.owner) {
        loads.entry(owner).and_modify(|load| *load += 1);
    }
    loads
}

/// Gives each namespace that has no owner, and the new one, to the member that is then least loaded.
pub fn assignments(view: &View, new: Option<&Namespace>) -> Vec<(Namespace, u64)> {
    let mut loads = loads(view);
    let unowned = view.namespaces.iter().filter(|(_, ownership)| ownership.owner.is_none()).map(|(name, _)| name);
    let new = new.filter(|new| !view.namespaces.contains_key(new));
    let assign = |namespace: &Namespace| {
        let (member, load) = loads.iter_mut().min_by_key(|(_, load)| **load)?;
        *load += 1;
        Some((namespace.clone(), *member))
    };
    unowned.chain(new).filter_map(assign).collect()
}

/// The namespace that this member should hand over next, if the least loaded one has at least two fewer and is ready.
pub fn surplus(view: &View, own: u64, is_ready: impl Fn(u64) -> bool) -> Option<&Namespace> {
    let loads = loads(view);
    let (least_loaded, least) = loads.iter().min_by_key(|(_, load)| **load)?;
    let is_settled = view.namespaces.values().all(|ownership| ownership.owner.is_some());
    if !is_settled || !is_ready(*least_loaded) || *loads.get(&own)? < least + 2 {
        return None;
    }
    view.owned_by(own).max_by_key(|(_, ownership)| ownership.epoch).map(|(namespace, _)| namespace)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::{Member, Ownership};

    fn view(members: &[u64], owners: &[Option<u64>]) -> View {
        let ownership = |(epoch, owner): (u64, &Option<u64>)| {
            (Namespace::stored(&format!("n{epoch}")), Ownership { owner: *owner, epoch, ..Ownership::default() })
        };
        let members = members.iter().map(|epoch| (*epoch, Member::default())).collect();
        View { members, namespaces: Arc::new((0..).zip(owners).map(ownership).collect()), ..View::default() }
    }

    #[test]
    fn orphans_even_out_the_members_that_stay() {
        let mut view = view(&[1, 2, 3], &[Some(1), Some(1), None, None, None]);
        view.members.get_mut(&3).unwrap().is_leaving = true;
        let owners = assignments(&view, Some(&Namespace::stored("new"))).into_iter().map(|(_, owner)| owner);
        assert_eq!(owners.collect::<Vec<_>>(), [2, 2, 1, 2]);
    }

    #[test]
    fn a_namespace_is_handed_over_only_if_that_evens_things_out() {
        let handed = |owners: &[Option<u64>], is_ready| {
            surplus(&view(&[1, 2], owners), 1, |_| is_ready).map(ToString::to_string)
        };
        assert_eq!(handed(&[Some(1), Some(1)], true).as_deref(), Some("n1"));
        assert_eq!(handed(&[Some(1), Some(1)], false), None);
        assert_eq!(handed(&[Some(1), Some(1), Some(2)], true), None);
        assert_eq!(handed(&[Some(1), Some(1), None], true), None);
    }
}
