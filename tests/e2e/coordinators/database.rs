//! Outages of the database, the ways to reach it, and what `doctor` says of it.

use droveway_tests::{Cluster, DATABASE_PASSWORD, Place, Postgres, Store, eventually, free_port, tool};

use super::work::{Load, LongTask};
use super::{metric, run_in};
use crate::web;

#[test]
fn work_goes_on_after_a_restart_and_a_crash_of_the_database() {
    let mut cluster = Cluster::on_postgres(2, 1, &["--http", &web::address()]);
    let task = LongTask::start(&cluster);
    let load = Load::start(&cluster, &["default", "red"]);
    let until_all_are = |cluster: &Cluster, status: u16, connected: f64| {
        for member in 0..2 {
            eventually(&format!("/readyz says {status}"), || {
                web::request(&cluster.http(member), "GET /readyz", &[], "").0 == status
                    && metric(cluster, member, "droveway_database_connected") == connected
            });
        }
    };
    for end in [Postgres::stop, Postgres::kill] {
        end(&mut cluster.databases[0]);
        until_all_are(&cluster, 503, 0.0);
        // Longer than a silent member is given.
        std::thread::sleep(std::time::Duration::from_secs(4));
        cluster.databases[0].restart();
        until_all_are(&cluster, 200, 1.0);
        load.until_it_goes_on();
    }
    load.finish();
    task.finish(&cluster);
    for member in 0..2 {
        assert!(!cluster.member(member).output().contains("was evicted"));
    }
}

#[test]
fn a_coordinator_waits_for_the_database_and_for_nats() {
    let mut cluster = Cluster::on_postgres(1, 1, &[]);
    cluster.stop_member(0);
    cluster.databases[0].stop();
    cluster.coordinator.restart();
    cluster.coordinator.until_it_says("waiting for the database");
    cluster.databases[0].restart();
    cluster.coordinator.until_it_says("listening");

    cluster.stop_member(0);
    cluster.nats.kill();
    cluster.coordinator.restart();
    cluster.coordinator.until_it_says("waiting for NATS");
    cluster.nats.restart();
    cluster.coordinator.until_it_says("listening");
    run_in(&cluster, "default").ok();
    assert!(!cluster.coordinator.whole_output().contains(DATABASE_PASSWORD));
}

#[test]
fn the_primary_is_found_among_several_hosts_before_and_after_a_promotion() {
    let place = Place::empty();
    let primary = Postgres::start(&place);
    let standby = primary.standby(&place);
    primary.make_synchronous(&standby);
    let url = Postgres::url_of(&[format!("127.0.0.1:{}", free_port()), standby.address(), primary.address()]);
    let mut cluster = Cluster::on(Store::Given { url, servers: vec![primary, standby] }, place, &[]);
    cluster.add_coordinator();
    cluster.add_worker(&[]);
    let load = Load::start(&cluster, &["default", "red"]);
    let [old, new] = &mut cluster.databases[..] else { unreachable!() };
    old.kill();
    new.promote();
    old.rebuild_as_standby_of(new);
    load.finish();
}

#[test]
fn the_database_is_reached_over_tls_with_a_password_and_a_client_certificate() {
    let place = Place::empty();
    crate::tls::make_certificates(&place);
    let mut database = Postgres::start(&place);
    let script = r#"install -m 600 -o nobody own.pem "$0/server.crt"
        install -m 600 -o nobody own.key "$0/server.key"
        install -m 600 -o nobody ca.pem "$0"
        printf "ssl = on\nssl_ca_file = 'ca.pem'\n" >> "$0/postgresql.conf"
        printf 'local all all trust\nhostssl all all all scram-sha-256 clientcert=verify-ca\n' > "$0/pg_hba.conf""#;
    tool(&place.path(""), &["sh", "-ec", script, database.data.to_str().unwrap()]);
    database.restart();
    let trusting = |authority: &str| {
        let files = format!("sslrootcert=../{authority}.pem&sslcert=../own.pem&sslkey=../own.key");
        format!("{}?sslmode=verify-full&{files}", database.url())
    };
    let url = trusting("ca");
    for (wrong, cause) in [
        (trusting("stranger"), "certificate"),
        (trusting("stranger").replace("verify-full", "require"), "certificate"),
        (url.replace("127.0.0.1", "localhost"), "certificate"),
        (url.replace(DATABASE_PASSWORD, "hunter2-is-wrong"), "password"),
        (database.url(), "pg_hba.conf"),
    ] {
        let said = place.cli(&["doctor", "--store", &wrong]).exits(3, &["database"]);
        assert!(said.stdout.contains(cause) && !format!("{said:?}").contains("hunter2"), "{wrong}: {said:?}");
    }
    let mut cluster = Cluster::on(Store::Given { url, servers: vec![database] }, place, &[]);
    cluster.add_worker(&[]);
    run_in(&cluster, "default").ok();
}

#[test]
fn doctor_names_each_setting_under_which_a_commit_can_be_lost() {
    let cluster = Cluster::on_postgres(1, 0, &[]);
    let (database, laptop) = (&cluster.databases[0], Place::empty());
    let check = |fault: Option<&str>| {
        let asked_directly = laptop.cli(&["doctor", "--json", "--store", &database.url()]);
        for ran in [asked_directly, cluster.cli(&["doctor", "--json"])] {
            let finding = ran.exits(if fault.is_some() { 3 } else { 0 }, &[]).json()["database"].take();
            assert_eq!(finding["ok"], fault.is_none(), "{finding}");
            assert!(finding["detail"].as_str().unwrap().contains(fault.unwrap_or_default()), "{finding}");
        }
    };
    check(None);
    for setting in ["fsync", "full_page_writes"] {
        database.set(setting, "off");
        check(Some(setting));
        database.set(setting, "on");
    }
    let standby = database.standby(&cluster);
    check(Some("synchronous_standby_names"));
    database.make_synchronous(&standby);
    check(None);
}
