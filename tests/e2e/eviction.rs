//! A worker's images past `--image-cache`.

use droveway_tests::{Cluster, Place, tool};
use serde_json::json;

use crate::build_image_with_dash;

#[test]
fn the_images_that_were_used_longest_ago_go_and_one_in_use_stays() {
    let mut cluster = Cluster::start(0, &[]);
    build_image_with_dash(&cluster, "layout", "sleep");
    // Each is 20 MB unpacked, and its layer a little more, so the worker has room for three.
    let script = "for name in a b c d e; do
          mkdir $name; head -c 20000000 /dev/urandom > $name/is-$name; tar -C $name -cf $name.tar .
          umoci raw add-layer --image layout:latest --tag $name $name.tar
        done; chmod -R a+rX layout";
    tool(&cluster.path(""), &["sh", "-ec", script]);
    cluster.add_worker(&["--image-cache", "150MB", "--slots", "2"]);
    let workflow = |name: &str, script: &str| {
        json!({"nodes": {"a": {"image": format!("oci:../layout:{name}"), "shell": script}}}).to_string()
    };
    let run = |name: &str| cluster.run(&workflow(name, &format!("test -s /is-{name}")), &[]).ok();
    let images = cluster.path("worker-0/images");
    let unpacked = || tool(&images, &["sh", "-c", "find unpacked -name 'is-*' -printf '%f\\n' | sort | xargs"]);

    let long = cluster.submit(&workflow("a", "echo up; sleep 600"));
    cluster.until_logged(&long, "a", "up");
    for name in ["b", "c", "b", "d"] {
        run(name);
    }
    assert_eq!(unpacked(), "is-a is-b is-d\n");
    assert_eq!(tool(&images, &["find", "blobs", "-size", "+15M"]).lines().count(), 3);

    cluster.cli(&["cancel", &long]).ok();
    cluster.wait(&long);
    // One that was evicted is fetched again.
    for name in ["c", "e"] {
        run(name);
    }
    assert_eq!(unpacked(), "is-c is-d is-e\n");
}

#[test]
fn a_worker_in_the_users_own_folder_removes_no_named_image() {
    let mut cluster = Cluster::at(Place::empty(), "127.0.0.1", &["nats-server"], &[]);
    build_image_with_dash(&cluster, "layout", "");
    cluster.cli(&["image", "import", "oci:../layout", "--name", "own"]).ok();
    std::os::unix::fs::symlink(cluster.path("home"), cluster.path("worker-0")).unwrap();
    cluster.add_worker(&["--image-cache", "1MiB"]);
    cluster.run("nodes: {a: {image: own, shell: 'true'}}", &[]).ok();
}
