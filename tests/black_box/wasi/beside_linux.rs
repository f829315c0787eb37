//! Random scripts give the same results, and leave the same files, through WASI as on the real kernel.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde_json::{Value, json};

use super::{allowing_all, results};

const PATHS: [&str; 9] = ["a", "b", "c", "d", "d/a", "d/e", "d/e/a", "c/a", "c/e"];
const OPENS: [&str; 9] = ["r", "r", "rw", "rwc", "rwc", "wc", "rwcx", "rwct", "rd"];

/// The same steps as the hostile component's, in a folder of its own.
struct Linux {
    root: PathBuf,
    held: HashMap<String, File>,
}

#[test]
fn random_scripts_agree_with_the_kernel() {
    let guarded = allowing_all();
    let mut state = 1_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    for round in 0..30 {
        let twin = tempfile::tempdir().unwrap();
        let (mut linux, top) =
            (Linux { root: twin.path().into(), held: HashMap::new() }, format!("r{round}"));
        for root in [&linux.root, &guarded.project.workspace] {
            fs::create_dir_all(root.join(&top).join("d/e")).unwrap();
            for file in ["a", "d/a", "d/e/a"] {
                fs::write(root.join(&top).join(file), file.repeat(5)).unwrap();
            }
        }
        let steps: Vec<_> = (0..150).map(|_| random_step(&top, &mut below)).collect();
        for (index, (step, result)) in steps.iter().zip(results(&guarded, &steps.join("; "))).enumerate() {
            let expected = linux.perform(step).unwrap_or_else(|error| code(&error).into());
            assert_eq!(result, expected, "{step}, after {}", steps[..index].join("; "));
        }
        assert_eq!(tree(&guarded.project.path(&top)), tree(&linux.root.join(&top)), "{}", steps.join("; "));
    }
}

fn random_step(top: &str, below: &mut impl FnMut(usize) -> usize) -> String {
    let [path, other] = [(); 2].map(|()| format!("{top}/{}", PATHS[below(PATHS.len())]));
    let (file, number) = (below(3), below(20));
    match below(20) {
        0..4 => format!("open {file} {path} {}", OPENS[below(OPENS.len())]),
        4 | 5 => format!("read_at {file} {number} {}", 1 + below(30)),
        6 | 7 => format!("write_at {file} {number} w{number}"),
        8 => format!("add {file} +{number}"),
        9 => format!("resize {file} {number}"),
        10 => format!("status {file}"),
        11 => format!("same {file} {}", below(3)),
        12 => format!("is_at {file} {path}"),
        13 => format!("entries {file}"),
        14 | 15 => format!("rename {path} {other}"),
        16 => format!("mkdir_in {file} e"),
        17 => format!("mkdir {path}"),
        _ => format!("{} {path}{}", ["unlink", "rmdir", "lstat"][below(3)], ["", "", "/"][below(3)]),
    }
}

impl Linux {
    fn perform(&mut self, step: &str) -> io::Result<Value> {
        let mut words = step.split(' ');
        let [op, name, first, second] = std::array::from_fn(|_| words.next().unwrap_or_default());
        let (path, other) = (self.root.join(name), self.root.join(first));
        let number = |word: &str| word.parse::<u64>().unwrap();
        let held = |name: &str| self.held.get(name).ok_or(Errno::BADF);
        let file = || match held(name)? {
            folder if folder.metadata().unwrap().is_dir() => Err(Errno::ISDIR),
            file => Ok(file),
        };
        let same = |one: Metadata, other: Metadata| json!(one.ino() == other.ino());
        Ok(match op {
            "open" => {
                let file = rustix::fs::open(other, flags(second), Mode::RWXU)?;
                json!(drop(self.held.insert(name.into(), file.into())))
            }
            "read_at" => {
                let mut bytes = vec![0; number(second) as usize];
                let length = file()?.read_at(&mut bytes, number(first))?;
                json!(String::from_utf8_lossy(&bytes[..length]))
            }
            "write_at" => json!(file()?.write_all_at(second.as_bytes(), number(first))?),
            "add" => json!(file()?.write_all_at(first.as_bytes(), file()?.metadata()?.len())?),
            // For a file that is not open to write, POSIX allows this error as well as Linux's.
            "resize" => json!(file()?.set_len(number(first)).map_err(|_| Errno::BADF)?),
            "status" => {
                let found = held(name)?.metadata()?;
                let mut status = status(&found);
                status["links"] = found.nlink().min(1).into();
                status
            }
            "same" => same(held(name)?.metadata()?, held(first)?.metadata()?),
            "is_at" => same(held(name)?.metadata()?, other.metadata()?),
            "entries" => {
                let entries = fs::read_dir(format!("/proc/self/fd/{}", held(name)?.as_raw_fd()))?;
                let mut names: Vec<_> =
                    entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
                names.sort();
                json!(names)
            }
            "mkdir_in" => json!(rustix::fs::mkdirat(held(name)?, first, Mode::RWXU)?),
            "rename" => json!(fs::rename(path, other)?),
            "mkdir" => json!(fs::create_dir(path)?),
            "unlink" => json!(fs::remove_file(path)?),
            "rmdir" => json!(fs::remove_dir(path)?),
            _ => status(&path.metadata()?),
        })
    }
}

fn flags(letters: &str) -> OFlags {
    let flag = |letter| match letter {
        'w' if letters.contains('r') => OFlags::RDWR,
        'w' => OFlags::WRONLY,
        'c' => OFlags::CREATE,
        'x' => OFlags::EXCL,
        't' => OFlags::TRUNC,
        'd' => OFlags::DIRECTORY,
        _ => OFlags::CLOEXEC,
    };
    letters.chars().map(flag).collect()
}

fn status(found: &Metadata) -> Value {
    if found.is_dir() {
        json!({"kind": "folder", "size": 0})
    } else {
        json!({"kind": "file", "size": found.len()})
    }
}

fn code(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error).unwrap() {
        Errno::BADF => "bad-descriptor",
        Errno::EXIST => "exist",
        Errno::INVAL => "invalid",
        Errno::ISDIR => "is-directory",
        Errno::NOENT => "no-entry",
        Errno::NOTDIR => "not-directory",
        Errno::NOTEMPTY => "not-empty",
        other => panic!("{other}"),
    }
}

fn tree(path: &Path) -> Value {
    let Ok(entries) = fs::read_dir(path) else { return fs::read_to_string(path).unwrap().into() };
    let entry = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), tree(&entry.path()));
    json!(entries.map(Result::unwrap).map(entry).collect::<BTreeMap<_, _>>())
}
