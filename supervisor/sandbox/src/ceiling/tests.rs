use mcpbox_decide::Later;
use tempfile::TempDir;

use super::*;
use crate::Sockets;

/// `open` is granted whole, `mixed` has a denied `key` beside `plain`, and `closed` is not granted.
struct Scene {
    top: TempDir,
    rules: Rules,
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self { top: tempfile::tempdir().unwrap(), rules: Rules::default() };
        for file in
            ["open/plain", "mixed/plain", "mixed/key", "closed/plain"].map(|it| scene.at(it))
        {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        scene.grant(&scene.at("open"));
        scene.grant(&scene.at("mixed"));
        scene.rules.files.add(&scene.at("mixed/key"), Effect::Deny(Denial::Secrets), Rights::ALL);
        scene
    }

    fn at(&self, path: &str) -> PathBuf {
        self.top.path().join(path)
    }

    fn grant(&mut self, path: &Path) {
        self.rules.files.add(path, Effect::Grant { rule: "r".into(), named: false }, Rights::EDIT);
    }

    fn covered(&self, gate: &Gate, right: Rights) -> Vec<&'static str> {
        let ceiling = of(&self.rules, gate);
        let paths = ["open/plain", "mixed/plain", "mixed/key", "mixed/new", "closed/plain"];
        paths.into_iter().filter(|path| ceiling.covers(&self.at(path), right)).collect()
    }
}

#[test]
fn without_a_gate_a_grant_is_split_around_a_denial() {
    let (scene, gate) =
        (Scene::new(), Gate::None { sockets: Sockets::ALL, limits: <_>::default() });
    assert_eq!(scene.covered(&gate, Rights::READ), ["open/plain", "mixed/plain"]);
    assert_eq!(scene.covered(&gate, Rights::WRITE), ["open/plain", "mixed/plain"]);
    assert_eq!(of(&scene.rules, &gate).split, [scene.at("mixed")]);
}

#[test]
fn under_the_broker_it_has_whole_reads_and_programs_and_no_writing() {
    let mut scene = Scene::new();
    assert_eq!(scene.covered(&Gate::Broker, Rights::READ), ["open/plain"]);
    assert_eq!(scene.covered(&Gate::Broker, Rights::WRITE), [""; 0]);
    scene.rules.later.push(Later { under: Some(scene.at("closed")), rights: Rights::EDIT });
    assert_eq!(scene.covered(&Gate::Broker, Rights::READ), ["open/plain"]);
    scene.rules.later.push(Later { under: Some(scene.at("mixed")), rights: Rights::EXEC });
    assert_eq!(scene.covered(&Gate::Broker, Rights::EXEC), ["mixed/plain"]);
}

#[test]
fn under_the_ebpf_gate_it_has_all_that_may_come() {
    let mut scene = Scene::new();
    assert_eq!(scene.covered(&Gate::Ebpf, Rights::WRITE).len(), 4);
    scene.rules.later.push(Later { under: Some(scene.at("closed/not/yet")), rights: Rights::VIEW });
    assert_eq!(scene.covered(&Gate::Ebpf, Rights::READ).len(), 5);
    assert_eq!(scene.covered(&Gate::Ebpf, Rights::WRITE).len(), 4);
}

#[test]
fn the_ebpf_gate_gets_a_writable_root_only_where_the_rules_mean_that() {
    let is_too_wide = |change: &dyn Fn(&mut Scene)| {
        let mut scene = Scene::new();
        change(&mut scene);
        is_too_wide_for_ebpf(&scene.rules)
    };
    let anywhere =
        |scene: &mut Scene, rights| scene.rules.later.push(Later { under: None, rights });
    assert!(!is_too_wide(&|scene| anywhere(scene, Rights::VIEW)));
    assert!(is_too_wide(&|scene| anywhere(scene, Rights::EDIT)));
    assert!(is_too_wide(&|scene| scene.grant("/not-there/yet".as_ref())));
    assert!(!is_too_wide(&|scene| scene.grant("/".as_ref())));
    assert!(!is_too_wide(&|scene| scene.rules.mode = Mode::Audit));
}
