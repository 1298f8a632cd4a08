//! What `docker save` and its likes write.

use std::fs;

use droveway_tests::Place;

use crate::images::{Workshop, output_of};

/// `api.tar` holds `api:latest`, and `classic.tar` and `newer.tar` hold `web:latest` too. Each greets with its name.
const SAVE: &str = r#"
    for name in api web; do
      umoci config --image layout:v1 --tag $name --config.env GREETING=$name
      skopeo copy -q oci:layout:$name docker-archive:$name.tar:$name:latest
      skopeo copy -q oci:layout:$name oci:newer:$name
      mkdir -p classic; tar -C classic -xf $name.tar; mv classic/manifest.json $name.json
    done
    python3 - <<'END'
import json, os
saved = json.load(open('api.json')) + json.load(open('web.json'))
# Docker keeps each layer in a folder, and links to it from the folders of other images.
for name, image in zip(['api', 'web'], saved):
    for number, layer in enumerate(image['Layers']):
        path = image['Layers'][number] = f'{name}{number}/layer.tar'
        os.mkdir(f'classic/{name}{number}')
        if name == 'api':
            os.rename(f'classic/{layer}', f'classic/{path}')
        else:
            os.symlink(f'../api{number}/layer.tar', f'classic/{path}')
json.dump(saved, open('classic/manifest.json', 'w'))
# Since version 25 it writes an OCI layout, in which the tag is only what follows the colon.
index = json.load(open('newer/index.json'))
for entry in index['manifests']:
    name = entry['annotations']['org.opencontainers.image.ref.name']
    entry['annotations'] = {
        'io.containerd.image.name': f'docker.io/library/{name}:latest',
        'org.opencontainers.image.ref.name': 'latest',
    }
json.dump(index, open('newer/index.json', 'w'))
END
    tar -C classic -cf classic.tar .; tar -C newer -cf newer.tar ."#;

fn with_saved_images() -> Workshop {
    let workshop = Workshop::new();
    workshop.umoci_layout();
    workshop.sh(SAVE);
    workshop
}

#[test]
fn saved_images_run_from_both_layouts_in_every_compression() {
    let workshop = with_saved_images();
    workshop.sh("gzip -1 -k api.tar newer.tar");
    let classic = fs::read(workshop.0.path("classic.tar")).unwrap();
    fs::write(workshop.0.path("classic.tar.zst"), zstd::encode_all(&classic[..], 1).unwrap()).unwrap();
    for (image, greeting) in [
        ("docker-archive:../classic.tar:web:latest", "web"),
        ("docker-archive:../classic.tar.zst:api", "api"),
        ("docker-archive:../api.tar", "api"),
        ("docker-archive:../newer.tar.gz:web", "web"),
        ("oci-archive:../newer.tar:docker.io/library/api:latest", "api"),
    ] {
        assert_eq!(output_of(&workshop.0, image, &["greet"]), greeting, "{image}");
    }
    let imported = workshop.0.cli(&["image", "import", "../api.tar.gz", "--json"]).ok().json();
    assert_eq!(imported["name"], "api");
    assert_eq!(workshop.sh("find home/images/tmp -mindepth 1 -type d"), "");
}

#[test]
fn an_archive_of_several_images_needs_a_name_that_fits_one() {
    let workshop = with_saved_images();
    for archive in ["classic.tar", "newer.tar"] {
        for (choice, said) in [("", "holds several images"), (":latest", "fits several images"), (":db", "no tag")] {
            let source = format!("docker-archive:../{archive}{choice}");
            workshop.0.cli(&["image", "import", &source]).exits(2, &[archive, said, "api:latest", "web:latest"]);
        }
    }
}

#[test]
fn the_layers_of_a_classic_archive_may_be_compressed_and_are_checked() {
    let workshop = with_saved_images();
    let import = |source| workshop.0.cli(&["image", "import", source]);
    workshop.sh("gzip -1n classic/api0/layer.tar; mv classic/api0/layer.tar.gz classic/api0/layer.tar
        tar -C classic -cf packed.tar .
        echo more >> classic/api1/layer.tar; tar -C classic -cf corrupt.tar .
        sed -i \"s|api0/layer.tar|$PWD/base.tar|\" classic/manifest.json; tar -C classic -cf outside.tar .");
    import("docker-archive:../corrupt.tar:api").exits(2, &["api1/layer.tar", "is corrupt"]);
    import("docker-archive:../outside.tar:api").exits(2, &["not a file of the archive"]);
    import("../base.tar").exits(2, &["base.tar"]);
    assert_eq!(output_of(&workshop.0, "docker-archive:../packed.tar:web", &["greet"]), "web");
}

#[test]
fn a_compressed_archive_may_not_grow_without_bound() {
    let place = Place::empty();
    let mut header = tar::Header::new_gnu();
    header.set_path("layer.tar").unwrap();
    header.set_size(51 << 30);
    header.set_cksum();
    place.write("huge.tar", header.as_bytes());
    droveway_tests::tool(&place.path("project"), &["gzip", "huge.tar"]);
    place.cli(&["image", "import", "huge.tar.gz"]).exits(2, &["huge.tar.gz", "the limit is"]);
}

#[test]
fn the_variant_of_a_platform_picks_the_build() {
    let workshop = Workshop(Place::empty());
    workshop.sh("for build in amd64/v3 amd64/ arm/v6 arm/v7 arm64/v8; do
            made=$(buildah from scratch); buildah config --arch ${build%/*} --variant \"${build#*/}\" $made
            buildah commit -q --manifest all $made
        done
        buildah manifest push -q --all all oci:index:v1");
    let import = |platform| workshop.0.cli(&["image", "import", "../index", "--platform", platform, "--json"]);
    for (wanted, expected) in [
        ("linux/amd64", "linux/amd64"),
        ("linux/amd64/v4", "linux/amd64/v3"),
        ("linux/arm", "linux/arm/v7"),
        ("linux/arm/v6", "linux/arm/v6"),
        ("linux/arm64", "linux/arm64"),
    ] {
        assert_eq!(import(wanted).ok().json()["platform"], expected, "{wanted}");
    }
    import("linux/arm/v5").exits(2, &["no build for linux/arm/v5", "linux/arm/v6"]);
}
