//! Taking the files of a snapshot to a machine that cannot read them where they lie.

use super::{Input, Snapshot, TakenInput, WatchedFile};
use pimc_base::relative_path::stays_in_folder;
use pimc_base::temporary::Temporary;
use pimc_base::{Error, Result};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::Path;

/// An input this small, such as a chip file, is kept even when the latest job has no use for it.
const ALWAYS_KEPT_BYTES: u64 = 1 << 20;

/// The inputs that have been sent here. Each is known by its paths and stamps at the sender's.
#[derive(Default)]
pub(crate) struct Inbox(BTreeMap<String, Received>);

struct Received {
    taken: TakenInput,
    _folder: Temporary,
}

impl Snapshot {
    /// The same, and it watches this input where it lies, unless it has taken it already.
    pub fn watching(mut self, input: &Input) -> Self {
        if self.find(&input.path).is_none() {
            self.0.push(TakenInput::at(input, input).0);
        }
        self
    }

    /// Those of all its files that exist, in order.
    pub fn contents(&self) -> Result<Vec<Vec<u8>>> {
        let read = |file: &WatchedFile| {
            fs::read(&file.path).map_err(|cause| Error::io(file.fingerprint.path.as_ref(), cause))
        };
        let contents = self.0.iter().flat_map(TakenInput::existing_files).map(read).collect();
        self.require_unchanged().and(contents)
    }
}

impl Inbox {
    /// `snapshot` as it can be read here. `None` if some file of it is neither at its own place nor
    /// has been received.
    pub fn find(&self, snapshot: &Snapshot) -> Option<Snapshot> {
        let here = |taken: &TakenInput| match self.0.get(&taken.key()) {
            Some(received) => Some(received.taken.clone()),
            None => taken.require_unchanged().ok().map(|()| taken.clone()),
        };
        snapshot.0.iter().map(here).collect::<Option<_>>().map(Snapshot)
    }

    /// Stores what [`Snapshot::contents`] gave, and forgets the large inputs of other snapshots.
    pub fn receive(&mut self, snapshot: &Snapshot, contents: &[impl AsRef<[u8]>]) -> Result<()> {
        let keys = Vec::from_iter(snapshot.0.iter().map(TakenInput::key));
        self.0.retain(|key, old| keys.contains(key) || old.taken.bytes() <= ALWAYS_KEPT_BYTES);
        let mut rest = contents;
        for (taken, key) in snapshot.0.iter().zip(keys) {
            let own = rest.split_off(..taken.existing_files().count());
            let own =
                own.ok_or_else(|| Error::Usage("some files of the job were not sent".into()))?;
            if let Entry::Vacant(place) = self.0.entry(key) {
                place.insert(Received::new(taken, own)?);
            }
        }
        Ok(())
    }
}

impl Received {
    fn new(sent: &TakenInput, contents: &[impl AsRef<[u8]>]) -> Result<Self> {
        let folder =
            Temporary::scratch_folder().map_err(|cause| Error::io(&std::env::temp_dir(), cause))?;
        let source = folder.path().join(Path::new(&sent.source).file_name().unwrap_or_default());
        let home = Path::new(&sent.original).with_file_name("");
        let mut contents = contents.iter();
        let mut files = Vec::new();
        for (index, file) in sent.files.iter().enumerate() {
            let shown = Path::new(&file.fingerprint.path);
            let path = match shown.strip_prefix(&home) {
                _ if index == 0 => source.clone(),
                Ok(name) if stays_in_folder(name) => folder.path().join(name),
                _ => {
                    let cause =
                        "it cannot be sent to a worker; put it beside the file that names it";
                    return Err(Error::io(shown, cause));
                }
            };
            if let Some(bytes) = file.stamp.as_ref().and_then(|_| contents.next()) {
                let made = path.parent().map_or(Ok(()), fs::create_dir_all);
                made.and_then(|()| fs::write(&path, bytes)).map_err(|e| Error::io(&path, e))?;
            }
            let fingerprint = file.fingerprint.clone();
            files.push(WatchedFile { fingerprint, ..WatchedFile::new(&path, shown) });
        }
        let taken = TakenInput { source: source.into(), files, ..sent.clone() };
        Ok(Self { taken, _folder: folder })
    }
}

impl TakenInput {
    fn key(&self) -> String {
        serde_json::to_string(self).expect("an input has only string keys")
    }

    fn existing_files(&self) -> impl Iterator<Item = &WatchedFile> {
        self.files.iter().filter(|file| file.stamp.is_some())
    }
}
