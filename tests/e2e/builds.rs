//! Images as code, from package indexes on loopback.

use droveway_tests::{Cluster, Daemon, Place, free_port, words};
use serde_json::json;

use crate::outputs;

const PASSWORD: &str = "s3cret-of-the-index";
const BUILT: &str = r#"
defaults:
  capture: lines
  image:
    from:
      from: python
      apt: greeting
      pip: [tiny]
      run:
        - rm /usr/bin/tac; rm -r /usr/share/zoneinfo; mkdir /usr/share/zoneinfo; touch /usr/share/zoneinfo/only
        - install -m 4750 /dev/null /opt/one; ln /opt/one /opt/two; cat /proc/sys/kernel/random/uuid > /opt/build
        - env
    run: echo "it's $(id -u) in $PWD" > /opt/second
nodes:
  look:
    shell: |
      cat /etc/greeting /opt/second; python -c 'import tiny; print(tiny.WORD)'; ls /usr/share/zoneinfo
      test ! -e /usr/bin/tac; stat -c '%a %h' /opt/one; ls /droveway
      env | grep -c -i -e pip -e apt || true; grep -rl s3cret /etc /root /tmp /var /opt || true
  which: {map: [1, 2, 3, 4, 5, 6], shell: sleep 0.3; cat /opt/build}
"#;

struct Index {
    server: Daemon,
    port: u16,
}

impl Index {
    fn start(place: &Place) -> Self {
        place.build_image("python-full");
        place.write("../index.py", include_str!("index.py"));
        let port = free_port();
        let script = format!("mkdir ../index; cd ../index; exec python3 ../index.py {port} {PASSWORD}");
        let mut server = place.daemon("index", &[place.prefix.clone(), words(&["sh", "-ec", &script])].concat());
        server.until_it_says("serving");
        Self { server, port }
    }

    fn pip(&self) -> String {
        format!("http://user:{PASSWORD}@127.0.0.1:{}/simple", self.port)
    }

    fn downloads(&self) -> usize {
        self.server.whole_output().matches(".whl HTTP/1.1\" 200").count()
    }
}

#[test]
fn an_image_is_built_once_from_the_operators_indexes_and_all_workers_share_it() {
    let mut cluster = Cluster::start(0, &[]);
    let index = Index::start(&cluster);
    let apt = format!("deb [trusted=yes] http://127.0.0.1:{} ./", index.port);
    (0..2).for_each(|_| cluster.add_worker(&["--slots", "2", "--pip-index", &index.pip(), "--apt-source", &apt]));
    cluster.write("w.yaml", BUILT);
    let run = || cluster.cli(&["run", "w.yaml", "--json"]).ok().json();
    let runs = std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|thread| thread.join().unwrap()));

    let [first, second, third] = [&runs[0], &runs[1], &run()].map(outputs);
    let seen = json!(["from apt", "it's 0 in /", "from pip", "only", "4750 2", "input.json", "work", "0"]);
    assert_eq!(first["look"], seen);
    assert!(first["which"].as_array().unwrap().iter().all(|build| *build == first["which"][0]));
    assert!(first == second && first == third);
    assert_eq!(index.downloads(), 1);
    let builds = cluster.cli(&["list", "--name", "image build", "--json"]).ok().json_lines();
    assert_eq!(builds.len(), 2);
    let log = cluster.cli(&["logs", builds[1]["id"].as_str().unwrap()]).ok();
    assert!(log.stdout.contains("+ pip: tiny") && log.stdout.contains("PIP_INDEX_URL=http://user:***@"), "{log:?}");
    assert!(!format!("{log:?}").contains(PASSWORD));

    // The index is open to builds alone, and nothing else on loopback is.
    let fetch = |port: u16| format!("wget -q -O /dev/null http://host.droveway.internal:{port}/Packages");
    let task = json!({"nodes": {"a": {"shell": fetch(index.port), "network": {"allow": "*"}}}});
    cluster.run(&task.to_string(), &[]).exits(1, &["private or local address"]);
    let neighbour = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let step = format!("wget -q -O /dev/null http://127.0.0.1:{}/", neighbour.local_addr().unwrap().port());
    let build = json!({"nodes": {"a": {"run": ["true"], "image": {"from": "python", "run": step}}}});
    cluster.run(&build.to_string(), &[]).exits(2, &["the image of `a`", "private or local address"]);
}

#[test]
fn a_build_that_failed_says_why_and_is_tried_again() {
    let mut cluster = Cluster::start(0, &[]);
    let index = Index::start(&cluster);
    cluster.add_worker(&["--queue", "own", "--pip-index", &index.pip()]);
    let workflow = "nodes: {a: {run: [python, -c, import tiny], queue: own, image: {from: python, pip: tiny}}}";
    let (served, hidden) = (cluster.path("index/simple/tiny"), cluster.path("index/hidden"));
    std::fs::rename(&served, &hidden).unwrap();
    cluster
        .run(workflow, &[])
        .exits(2, &["the image of `a`", "No matching distribution found for tiny", "droveway logs"]);
    std::fs::rename(&hidden, &served).unwrap();
    cluster.run(workflow, &[]).ok();
}

#[test]
fn the_embedded_engine_builds_with_the_hosts_own_pip_settings_and_keeps_the_image() {
    let mut place = Place::new();
    let index = Index::start(&place);
    let workflow = |mark: &str| {
        let image = json!({"from": "python", "pip": "tiny", "run": format!("true {mark} {}", index.port)});
        json!({"nodes": {"a": {"run": ["python", "-c", "import tiny"], "image": image}}}).to_string()
    };
    place.write("../pip.conf", format!("[global]\nindex-url = {}\n", index.pip()));
    place.set("PIP_CONFIG_FILE", place.path("pip.conf").display().to_string());
    place.set("PIP_INDEX_URL", "");
    place.run(&workflow("file"), &[]).exits(0, &["building an image"]);
    assert!(!place.run(&workflow("file"), &[]).ok().stderr.contains("building"));
    assert_eq!(index.downloads(), 1);

    place.set("PIP_NO_INDEX", "1");
    place.set("PIP_FIND_LINKS", place.path("index/simple/tiny").display().to_string());
    place.run(&workflow("folder"), &[]).ok();
    assert_eq!(index.downloads(), 1);
}

#[test]
fn a_build_keeps_owners_and_the_settings_of_an_ordinary_image() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&[], &[]);
    crate::build_image_with_dash(&cluster, "plain", "install stat id");
    let settings = ["umoci", "config", "--image", "plain", "--config.user", "7:7", "--config.env", "WORD=kept"];
    droveway_tests::tool(&cluster.path(""), &[&settings[..], &["--config.workingdir", "/bin"]].concat());
    droveway_tests::tool(&cluster.path(""), &["chmod", "-R", "a+rX", "plain"]);
    let image = json!({"from": "oci:../plain", "run": "install -d -o 7 -g 8 -m 700 made"});
    let node = json!({"shell": "stat -c %u:%g:%a /bin/made; id -u; echo $WORD", "capture": "lines", "image": image});
    let run = cluster.run(&json!({"nodes": {"a": node}}).to_string(), &[]).ok().json();
    assert_eq!(outputs(&run), json!({"a": ["7:8:700", "7", "kept"]}));

    let lacking = json!({"nodes": {"a": {"run": ["id"], "image": {"from": "oci:../plain", "apt": "git"}}}});
    cluster.run(&lacking.to_string(), &[]).exits(2, &["the image has no apt-get"]);
}
