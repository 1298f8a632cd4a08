//! What stops a coordinator.

use droveway_tests::{Cluster, Daemon, Hosts, Place, Postgres, Store, free_port, shared_blobs, shared_key};

use super::{ECHO, run_in};

/// A further coordinator, with the right options but for these. An empty value leaves its option out.
fn newcomer(cluster: &Cluster, changes: &[(&str, &str)]) -> Daemon {
    let right = [
        ("--listen", format!("127.0.0.1:{}", free_port())),
        ("--data", "../newcomer".to_owned()),
        ("--nats", cluster.nats_url.clone()),
        ("--store", cluster.databases[0].url()),
        ("--blobs", shared_blobs(cluster)),
        ("--secrets-key", shared_key(cluster)),
    ];
    let mut args = vec!["coordinator", "--insecure"];
    for (flag, usual) in &right {
        let value = changes.iter().find(|(changed, _)| changed == flag).map_or(usual.as_str(), |(_, value)| value);
        if !value.is_empty() {
            args.extend([*flag, value]);
        }
    }
    cluster.place.start(&args)
}

#[test]
fn wrong_options_and_a_newer_schema_are_refused() {
    // One of them would listen on every address, if it were let.
    let (hosts, place) = (Hosts::new(1), Place::empty());
    hosts.within(|| {
        let cluster = Cluster::on(Store::Postgres(1), place, &[]);
        cluster.write("../other.key", "another key, which is long enough to be one");
        for (change, cause) in [
            (("--blobs", ""), "--blobs"),
            (("--secrets-key", ""), "--secrets-key"),
            (("--secrets-key", "../other.key"), "secrets key"),
            (("--listen", "0.0.0.0:7420"), "--advertise"),
        ] {
            let mut refused = newcomer(&cluster, &[change]);
            refused.until_it_says(cause);
            assert_eq!(refused.exit_code(), Some(2), "{change:?}");
        }
        assert_eq!(cluster.members().len(), 1);

        cluster.databases[0].psql("update droveway.cluster set version = version + 1");
        let mut refused = newcomer(&cluster, &[]);
        refused.until_it_says("upgrade Droveway");
        assert_ne!(refused.exit_code(), Some(0));
    });
}

/// Returns the id that the refusal asks for.
#[track_caller]
fn refusal_of_the_loss(coordinator: &mut Daemon) -> String {
    coordinator.until_it_says("has gone back in time");
    assert_eq!(coordinator.exit_code(), Some(3));
    let output = coordinator.output();
    let (_, rest) = output.rsplit_once("--accept-loss ").unwrap();
    rest.split_whitespace().next().unwrap().trim_matches(|letter: char| !letter.is_alphanumeric()).to_owned()
}

#[test]
fn a_database_that_has_gone_back_in_time_is_refused_until_the_loss_is_accepted() {
    let place = Place::empty();
    let primary = Postgres::start(&place);
    let standby = primary.standby(&place);
    let mut cluster = Cluster::on(Store::given(vec![primary, standby]), place, &[]);
    let kept = cluster.submit(ECHO);
    cluster.databases[0].until_standby_has_all();
    cluster.databases[1].stop();
    let lost = cluster.submit(ECHO);
    cluster.databases[0].kill();
    cluster.databases[1].restart();
    cluster.databases[1].promote();

    let loss = refusal_of_the_loss(&mut cluster.coordinator);
    cluster.coordinator.restart();
    assert_eq!(refusal_of_the_loss(&mut cluster.coordinator), loss);
    let (head, last) = loss.split_at(loss.len() - 1);
    let another = format!("{head}{}", if last == "1" { 2 } else { 1 });
    cluster.restart_member_with(0, &["--accept-loss", &another]);
    assert_eq!(refusal_of_the_loss(&mut cluster.coordinator), loss);

    cluster.restart_member_with(0, &["--accept-loss", &loss]);
    cluster.coordinator.until_it_says("listening");
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(&kept)["status"], "succeeded");
    cluster.cli(&["get", &lost]).exits(2, &["there is no run"]);
    cluster.stop_member(0);
    cluster.restart_member_with(0, &[]);
    cluster.coordinator.until_it_says("listening");
    run_in(&cluster, "default").ok();
}
