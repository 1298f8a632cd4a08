//! Who a task is, where it starts, and whose its files are.

use droveway_tests::{Cluster, WorkerKind};
use serde_json::json;

use crate::debian;
use crate::workers::{assert_fails, assert_outputs, with_worker};

const SETTINGS: &str = r#"
defaults: {image: test-app, capture: text}
nodes:
  unset: {image: test-debian, shell: &who 'echo "$(id -u):$(id -g) $HOME $(pwd -P)"'}
  of_the_image: {shell: *who}
  name: {user: root, shell: *who}
  names: {user: "app:crew", shell: *who}
  known_number: {image: test-debian, user: "1000", shell: *who}
  unknown_numbers: {user: "4242:4343", shell: *who}
  unknown_number: {user: 4242, shell: 'echo "$(id -u) $HOME"'}
  home: {env: {HOME: /srv}, shell: *who}
  absolute: {workdir: /new/folder, shell: *who}
  relative: {workdir: new/folder, shell: *who}
  command: {args: []}
  arguments: {args: [with, "${{ 1 + 1 }}"]}
  no_entrypoint: {image: test-debian, args: [pwd]}
  no_entrypoint_for_run: {run: [echo, alone]}
  unknown_user: {user: mallory, shell: *who}
  unknown_group: {user: "app:strangers", shell: *who}
"#;

fn the_settings_of_the_image_and_the_node_hold(cluster: &Cluster) {
    let run = cluster.run(SETTINGS, &[]).json();
    let wanted = json!({
        "unset": "0:0 /root /droveway/work",
        "of_the_image": "1000:1000 /home/app /srv/app",
        "name": "0:0 /root /srv/app",
        "names": "1000:2000 /home/app /srv/app",
        "known_number": "1000:1000 /home/app /droveway/work",
        "unknown_numbers": "4242:4343 /tmp /srv/app",
        "unknown_number": "4242 /tmp",
        "home": "1000:1000 /srv /srv/app",
        "absolute": "1000:1000 /home/app /new/folder",
        "relative": "1000:1000 /home/app /srv/app/new/folder",
        "command": "entrypoint and command",
        "arguments": "entrypoint with 2",
        "no_entrypoint": "/",
        "no_entrypoint_for_run": "alone",
    });
    assert_outputs(cluster, &run, wanted);
    assert_fails(&run, "unknown_user", "start", &["mallory"]);
    assert_fails(&run, "unknown_group", "start", &["strangers"]);
}

const FILES: &str = r#"
defaults: {image: test-debian, capture: lines}
nodes:
  layers:
    shell: stat -c '%u:%g %a' /srv/owned /srv/owned/shared /srv/private /srv/sealed /tmp
  read_only:
    shell: |
      cp -a /srv/sealed copy
      rm -rf /srv/sealed copy
      ls -A . /srv
  give_away:
    shell: |
      for folder in /out/theirs /tmp/theirs /droveway/work/theirs; do
        mkdir -m 700 $folder
        echo kept > $folder/file
        chmod 600 $folder/file
        chown -R 1234:65535 $folder
      done
  receive:
    image: test-app
    needs: give_away
    shell: |
      cat /in/give_away/theirs/file
      stat -c '%u %a' /in/give_away/theirs/file
      stat -c %u /out /droveway /src /src/workflow.yaml /in | uniq
      touch /out/mine ~/mine mine
"#;

fn files_keep_their_owners_and_those_of_any_owner_are_collected(cluster: &Cluster, kind: WorkerKind) {
    let run = cluster.run(FILES, &[]).json();
    let owner = if kind.has_many_ids() { "1000:2000" } else { "0:0" };
    let wanted = json!({
        "layers": [format!("{owner} 2750"), format!("{owner} 640"), "0:0 600", "0:0 555", "0:0 1777"],
        "read_only": [".:", "", "/srv:", "app", "owned", "owned.tar", "packages", "private"],
        "give_away": [],
        "receive": ["kept", "1000 600", "1000"],
    });
    assert_outputs(cluster, &run, wanted);
    cluster.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "../saved"]).ok();
    assert_eq!(cluster.read("../saved/give_away/theirs/file"), "kept\n");
}

const PRIVILEGES: &str = r#"
defaults: {image: test-app, capture: lines}
nodes:
  groups: {run: [id, -Gn]}
  denied: {shell: 'cat /srv/private 2>&1 || true; touch /etc/mine 2>&1 || true'}
  sudo: {shell: 'sudo id -un; sudo cmp /srv/private /etc/debian_version; sudo -u postgres id -un'}
"#;

fn a_user_has_only_its_own_rights_until_it_uses_sudo(cluster: &Cluster) {
    let run = cluster.run(PRIVILEGES, &[]).json();
    let wanted = json!({
        "groups": ["app crew"],
        "denied": ["cat: /srv/private: Permission denied", "touch: cannot touch '/etc/mine': Permission denied"],
        "sudo": ["root", "postgres"],
    });
    assert_outputs(cluster, &run, wanted);
}

fn users_and_owners_hold(kind: WorkerKind) {
    with_worker(debian::place(), kind, |cluster| {
        the_settings_of_the_image_and_the_node_hold(cluster);
        files_keep_their_owners_and_those_of_any_owner_are_collected(cluster, kind);
        if kind.has_many_ids() {
            a_user_has_only_its_own_rights_until_it_uses_sudo(cluster);
        }
    });
}

#[test]
fn users_and_owners_hold_under_a_root_worker() {
    users_and_owners_hold(WorkerKind::Root);
}

#[test]
fn users_and_owners_hold_under_a_worker_with_a_range_of_ids() {
    users_and_owners_hold(WorkerKind::Range);
}

#[test]
fn the_tasks_user_owns_everything_under_a_worker_with_one_id() {
    users_and_owners_hold(WorkerKind::OneId);
}
