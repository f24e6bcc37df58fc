//! A secret that other users can read or replace is no secret.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use super::job::{Job, SECRET};
use super::network::{Network, is_root};
use crate::artifacts::ROOT;
use crate::host::{Device, Host, eventually};
use crate::needs::lacking;

const STRANGER: u32 = 4242;

fn ping_pong() -> Host {
    Host::run("ping-pong").on(Device::Cpu).arguments("--rounds 3")
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_secret_file_that_others_can_read_or_write_is_refused_on_every_node() {
    let job = Job::on_loopback(2);
    let secret = job.file("secret", SECRET);
    for mode in [0o644, 0o640, 0o604, 0o620, 0o602, 0o444] {
        chmod(&secret, mode);
        for rank in [0, 1] {
            let ended =
                job.node(rank, ping_pong().flags("--coordinator 127.0.0.1:1 --secret-file").word(&secret)).finish();
            assert_eq!(ended.status.code(), Some(2));
            assert!(
                (ended.stdout + &ended.stderr).contains(&format!("other users can read or write it (mode {mode:o})"))
            );
        }
    }
}

#[test]
fn the_jobs_folder_is_closed_and_only_a_private_address_file_is_followed() {
    let job = Job::on_loopback(2);
    let folder = job.home.path().join(".rdt-host/jobs");
    fs::create_dir_all(&folder).unwrap();
    chmod(&folder, 0o777);
    let first = job.node(0, ping_pong()).start();
    eventually("the address file", || job.address_files().len() == 1);
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let address_file = &job.address_files()[0];
    chmod(address_file, 0o644);
    let ended = job.node(1, ping_pong().flags("--join-timeout 1s")).finish();
    assert!(ended.status.code() == Some(3) && ended.stderr.contains("other users can read or write it (mode 644)"));
    chmod(address_file, 0o600);
    job.finish(vec![first, job.node(1, ping_pong()).start()]).passed();
}

mod needs_root {
    use super::*;

    #[test]
    fn an_address_file_of_another_user_is_not_followed() {
        if !is_root() {
            lacking("only root can give a file away");
        }
        let job = Job::on_loopback(2);
        let _first = job.node(0, ping_pong()).start();
        eventually("the address file", || job.address_files().len() == 1);
        chown(&job.address_files()[0], Some(STRANGER), None).unwrap();
        let ended = job.node(1, ping_pong().flags("--join-timeout 1s")).finish();
        assert!(ended.status.code() == Some(3) && ended.stderr.contains("it belongs to another user"));
    }
}

mod needs_root_and_needs_namespaces {
    use super::*;

    #[test]
    fn a_secret_as_kubernetes_mounts_it_is_accepted() {
        if !is_root() {
            lacking("only root can make root's files");
        }
        let job = Job::in_namespaces(2);
        let manifest = fs::read_to_string(ROOT.join("deploy/job.yaml")).unwrap();
        let setting = |name| manifest.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap().parse().unwrap();
        let file = job.file("..data/secret", SECRET);
        let link = job.home.path().join("secret");
        chown(&file, Some(0), Some(setting("fsGroup: "))).unwrap();
        chmod(&file, setting("defaultMode: "));
        symlink(&file, &link).unwrap();
        let flags = format!("--coordinator {}:29600 --secret-file", Network::address(0));
        assert_eq!(job.run(|_| ping_pong().flags(&flags).word(&link)).passed().report["nodes"], 2);
    }
}
