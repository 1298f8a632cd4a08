//! Images made by other tools.

use std::fs;
use std::path::PathBuf;

use droveway_tests::{Cluster, Place, free_port, shared_folder, tool, words};
use serde_json::{Value, json};

/// A place with an empty image store, in which other tools build on the files of the base image.
pub struct Workshop(pub Place);

impl Workshop {
    pub fn new() -> Self {
        let builder = Place::new();
        builder.run("nodes: {a: {shell: 'true'}}", &[]).ok();
        let images = builder.cli(&["image", "list", "--json"]).ok().json_lines();
        let base = images.iter().find(|image| image["name"] == "base").unwrap();
        let base = base["digest"].as_str().unwrap().replace("sha256:", "");
        let workshop = Self(Place::empty());
        workshop.sh(&format!(
            "tar -C {}/home/images/unpacked/{base}-*/root --owner 0 --group 0 -cf base.tar .",
            shared_folder().display()
        ));
        workshop
    }

    /// Runs in the folder above the project, so that images are not part of /src.
    pub fn sh(&self, script: &str) -> String {
        let buildah = "buildah() { command buildah --root \"$PWD/buildah\" --runroot \"$PWD/buildah-run\" --storage-driver vfs \"$@\"; }";
        tool(&self.0.path(""), &["bash", "-ec", &format!("{buildah}\n{script}\nchmod -R a+rX .")])
    }

    /// `layout:v1`, whose program `greet` is on the image's own PATH.
    pub fn umoci_layout(&self) {
        self.sh(r#"umoci init --layout layout; umoci new --image layout:v1; umoci raw add-layer --image layout:v1 base.tar
            umoci unpack --image layout:v1 bundle; cd bundle/rootfs; mkdir -p opt/tools d; echo 1 > x; echo 2 > d/old; echo 3 > gone
            printf '#!/bin/sh\necho "$GREETING"\n' > opt/tools/greet; chmod +x opt/tools/greet; cd ../..
            umoci repack --refresh-bundle --image layout:v1 bundle; rm bundle/rootfs/gone; umoci repack --image layout:v1 bundle
            umoci config --image layout:v1 --config.env GREETING=hello --config.env PATH=/opt/tools:/bin; umoci gc --layout layout"#);
    }

    fn largest_blob(&self, folder: &str) -> PathBuf {
        self.0.path(
            self.sh(&format!("find {folder} -type f -printf '%s %p\\n' | sort -n | tail -1 | cut -d' ' -f2")).trim(),
        )
    }
}

pub fn output_of(place: &Place, image: &str, argv: &[&str]) -> Value {
    let workflow = json!({"nodes": {"a": {"image": image, "run": argv, "capture": "text"}}});
    place.run(&workflow.to_string(), &[]).ok().json()["nodes"]["a"]["output"].take()
}

fn flip_a_byte(path: &PathBuf) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn umoci_layouts_run_with_their_variables_and_whiteouts_in_every_compression() {
    let workshop = Workshop::new();
    workshop.umoci_layout();
    let mut layer = tar::Builder::new(Vec::new());
    let header = |kind| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_mode(0o644);
        header
    };
    for path in ["d/.wh..wh..opq", "d/new"] {
        layer.append_data(&mut header(tar::EntryType::Regular), path, &[][..]).unwrap();
    }
    layer.append_link(&mut header(tar::EntryType::Link), ".wh.x", "d/.wh..wh..opq").unwrap();
    fs::write(workshop.0.path("upper.tar"), layer.into_inner().unwrap()).unwrap();
    workshop.sh("umoci raw add-layer --image layout:v1 upper.tar
        skopeo copy -q --dest-compress --dest-compress-format zstd oci:layout:v1 oci:zstd:v1
        skopeo copy -q --dest-decompress oci:layout:v1 dir:flat; skopeo copy -q --dest-oci-accept-uncompressed-layers dir:flat oci:plain:v1
        skopeo copy -q oci:layout:v1 oci-archive:image.tar
        grep -rq 'tar+zstd' zstd/blobs; grep -rq 'layer.v1.tar\"' plain/blobs");

    let script = "greet; ls -A /d; ls -A / | grep -e ^x -e gone -e wh || true";
    for image in ["oci:../layout:v1", "oci:../zstd", "oci:../plain:v1", "oci-archive:../image.tar"] {
        assert_eq!(output_of(&workshop.0, image, &["sh", "-c", script]), "hello\nnew", "{image}");
    }
    assert_eq!(output_of(&workshop.0, "oci:../layout", &["greet"]), "hello");
    workshop.0.cli(&["image", "import", "oci:../layout:v2"]).exits(2, &["no tag \"v2\"", "[v1]"]);
}

#[test]
fn a_link_in_an_image_leads_a_volume_neither_out_of_the_container_nor_over_its_proc() {
    let workshop = Workshop::new();
    workshop.sh("mkdir -p layer/real data; echo 7 > data/n; ln -s /../../real layer/up; ln -s /proc/1 layer/init
        tar -C layer -cf links.tar .; umoci init --layout layout; umoci new --image layout:v1
        umoci raw add-layer --image layout:v1 base.tar; umoci raw add-layer --image layout:v1 links.tar");
    let run = |place: &str| {
        let node = json!({"image": "oci:../layout:v1", "run": ["cat", "/real/v/n"], "volumes": {"v": place}, "capture": "json"});
        workshop.0.run(&json!({"nodes": {"a": node}}).to_string(), &["--volume", "v=../data"])
    };
    assert_eq!(run("/up/v").ok().json()["nodes"]["a"]["output"], 7);
    run("/init").exits(1, &["/init leads to /proc/1"]);
}

#[test]
fn buildah_images_and_indexes_are_imported_listed_and_pruned() {
    let workshop = Workshop::new();
    workshop.sh("for arch in s390x amd64 arm64; do
            made=$(buildah from scratch); buildah add -q $made base.tar /; buildah config --arch $arch --env ARCH=$arch $made
            buildah commit -q --manifest all $made image-$arch
        done
        buildah push -q image-s390x oci:foreign; buildah manifest push -q --all all oci:index:v1");
    let place = &workshop.0;
    let imported = place.cli(&["image", "import", "../index", "--name", "mine", "--json"]).ok().json();
    let architecture = output_of(place, "mine", &["sh", "-c", "echo linux/$ARCH"]);
    assert_eq!(
        (&architecture, &imported["platform"]),
        (&json!(droveway_sandbox::Platform::host().to_string()), &architecture)
    );
    place.run("nodes: {a: {run: [x], image: 'oci:../foreign'}}", &[]).exits(1, &["built for linux/s390x"]);
    place
        .cli(&["image", "import", "../index", "--platform", "linux/riscv64"])
        .exits(2, &["no build for linux/riscv64", "linux/s390x"]);

    assert!(place.cli(&["image", "prune", "--json"]).ok().json()["blobs"].as_u64() > Some(0));
    assert_eq!(place.cli(&["image", "list", "--json"]).ok().json(), imported);
    assert_eq!(output_of(place, "mine", &["echo", "kept"]), "kept");
    place.cli(&["image", "prune", "mine"]).ok();
    assert_eq!(tool(&place.path("home/images"), &["find", "blobs", "unpacked", "-mindepth", "1"]), "");
}

#[test]
fn a_corrupt_layer_is_named_and_never_run() {
    let workshop = Workshop::new();
    workshop.umoci_layout();
    let (place, layer) = (&workshop.0, workshop.largest_blob("layout"));
    let digest = layer.file_name().unwrap().to_str().unwrap();
    flip_a_byte(&layer);
    place.run("nodes: {a: {run: [greet], image: 'oci:../layout'}}", &[]).exits(2, &[digest, "corrupt", "again"]);

    flip_a_byte(&layer);
    place.cli(&["image", "import", "../layout"]).ok();
    flip_a_byte(&place.path("home/images/blobs").join(digest));
    let run =
        place.run("nodes: {a: {run: [greet], image: layout}}", &[]).exits(1, &[digest, "corrupt", "again"]).json();
    assert_eq!(run["nodes"]["a"]["error"]["code"], "image");
    place.cli(&["image", "import", "../layout"]).ok();
    assert_eq!(output_of(place, "layout", &["greet"]), "hello");
}

#[test]
fn an_image_is_pulled_from_a_registry_and_run_on_a_cluster() {
    let workshop = Workshop::new();
    workshop.umoci_layout();
    let address = format!("127.0.0.1:{}", free_port());
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": workshop.0.path("registry")}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": workshop.0.path("htpasswd")}},
    });
    fs::write(workshop.0.path("registry.json"), config.to_string()).unwrap();
    // The password is "sesame".
    fs::write(workshop.0.path("htpasswd"), "test:$2b$04$K9jrKdZ0bG33QwxkY3dNUeaQoXEJsvoOfr.YD8.urgaw6BUZE/r8K\n")
        .unwrap();
    let mut registry = workshop.0.daemon("registry", &words(&["docker-registry", "serve", "../registry.json"]));
    registry.until_it_says("listening on");
    let push = "skopeo copy -q --dest-tls-verify=false --dest-creds test:sesame";
    workshop.sh(&format!(
        "{push} --format v2s2 oci:layout:v1 docker://{address}/docker:v1
        buildah manifest create all; buildah manifest add all oci:layout:v1
        buildah manifest push -q --all --tls-verify=false --creds test:sesame all docker://{address}/index:v1"
    ));
    let (docker, index) = (format!("{address}/docker:v1"), format!("{address}/index:v1"));
    workshop.0.cli(&["image", "pull", &docker]).exits(2, &["refused access", "docker login"]);
    workshop.sh(&format!(
        r#"mkdir .docker; echo '{{"auths": {{"{address}": {{"auth": "dGVzdDpzZXNhbWU="}}}}}}' > .docker/config.json"#
    ));
    workshop.0.cli(&["image", "pull", &format!("{address}/docker:v2")]).exits(2, &["has no image"]);
    let layer = workshop.largest_blob("registry");
    flip_a_byte(&layer);
    workshop.0.cli(&["image", "pull", &docker]).exits(2, &["corrupt"]);
    flip_a_byte(&layer);

    let mut cluster = Cluster::at(workshop.0, "127.0.0.1", &["nats-server"], &[]);
    cluster.add_worker(&[]);
    let digest = cluster.cli(&["image", "pull", &docker, "--json"]).ok().json()["digest"].take();
    for image in [docker, index, format!("{address}/docker@{}", digest.as_str().unwrap())] {
        assert_eq!(output_of(&cluster, &image, &["greet"]), "hello", "{image}");
    }
}

#[test]
fn the_python_image_has_what_scripts_expect() {
    let script = "import bz2, ctypes, json, lzma, multiprocessing, sqlite3, ssl, sys, zoneinfo
multiprocessing.Lock(); zoneinfo.ZoneInfo('Asia/Tokyo')
print(sys.version_info[:2], ssl.create_default_context().cert_store_stats()['x509_ca'] > 50, 'é')";
    assert_eq!(output_of(&Place::new(), "python", &["python3", "-c", script]), "(3, 13) True é");
}
