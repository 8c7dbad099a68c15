//! Where stages are computed and stored, and where factors are packed. Whatever reads either must
//! run inside that place.

use super::{Arranged, Arrangement, Checked, Mode, Numbered, check_movable, ensure, list};
use crate::{Action, Side, Site};
use itertools::Itertools;
use tensor_ir::BufferId;

/// The inside of the loop at `depth` in a stage's nest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub stage: usize,
    pub depth: usize,
}

/// Where the buffer of a stage that has a place is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// In memory, for one iteration of the place's loop.
    Local,
    /// In memory, throughout the loops of the place's stage from this depth inwards.
    Sliding { from: usize },
    /// As the step at this position asks.
    Registers { step: usize },
}

impl Arrangement<'_> {
    /// The place that `site` names, if it passes `check`. A refusal lists the places that would.
    fn place(&self, site: &Site, check: impl Fn(Place) -> Checked) -> Checked<Place> {
        let check = |place| self.check_host(place).and_then(|()| check(place));
        let named = self.find(&site.stage).and_then(|stage| {
            let place = Place { stage, depth: self.stages[stage].depth(&site.name)? };
            check(place).map(|()| place)
        });
        named.map_err(|reason| {
            let within = |(stage, host): (usize, &Arranged)| {
                (0..host.order.len()).map(move |depth| Place { stage, depth })
            };
            let legal = self.live().flat_map(within).filter(|&place| check(place).is_ok());
            match list(legal.map(|place| self.site(place))) {
                none if none.is_empty() => format!("{reason}; no loop would be legal"),
                legal => format!("{reason}; the legal places are: {legal}"),
            }
        })
    }

    fn site(&self, Place { stage, depth }: Place) -> Site {
        let host = &self.stages[stage];
        Site { stage: host.name.clone(), name: host.loops[host.order[depth]].name.clone() }
    }

    /// Checks that one thread runs a whole iteration of the place's loop, with one counter.
    fn check_host(&self, place: Place) -> Checked {
        let mut loops = self.stages[place.stage].nest().skip(place.depth);
        let name = || self.site(place).name;
        let mode = loops.next().map(|l| l.mode);
        ensure(mode != Some(Mode::Matrix), || format!("{} is within an instruction", name()))?;
        let is_vector = mode == Some(Mode::Vector);
        ensure(!is_vector, || format!("{} is vectorised", name()))?;
        let shared = loops.next().is_some_and(|l| l.mode == Mode::Parallel);
        ensure(!shared, || format!("{} has a parallel loop inside it", name()))
    }

    /// Whether all of a stage's innermost work happens within `place`.
    pub fn is_inside(&self, stage: usize, place: Place) -> bool {
        stage == place.stage
            || self.stages[stage].place.is_some_and(|own| self.encloses(place, own))
    }

    pub fn encloses(&self, outer: Place, inner: Place) -> bool {
        if outer.stage == inner.stage {
            outer.depth <= inner.depth
        } else {
            self.is_inside(inner.stage, outer)
        }
    }

    /// Changes every stage that writes the same buffer as the one at `position`.
    fn with_updates(&mut self, position: usize, change: impl Fn(&mut Arranged)) {
        let buffer = self.stages[position].stage.buffer;
        self.stages.iter_mut().filter(|it| it.stage.buffer == buffer).for_each(change);
    }

    pub(super) fn compute_at(&mut self, position: usize, site: &Site) -> Checked {
        let buffer = self.stages[position].stage.buffer;
        check_movable(&self.kernel, buffer)?;
        let (last, readers) = (self.writers(buffer).last(), self.readers(buffer).collect_vec());
        let place = self.place(site, |place| {
            let host = &self.stages[place.stage].name;
            ensure(Some(place.stage) > last, || format!("{host} does not come after it"))?;
            let stray = readers.iter().find(|&&reader| !self.reads_inside(reader, buffer, place));
            stray.map_or(Ok(()), |&reader| {
                Err(format!("{} reads it outside that loop", self.stages[reader].name))
            })
        })?;
        if let Some(other) = self.stages[position].place.filter(|&other| other != place) {
            return Err(format!("it is already computed at {}", self.site(other)));
        }
        self.with_updates(position, |stage| stage.place = Some(place));
        Ok(())
    }

    /// The place of a stage whose storage is about to be chosen.
    fn unstored(&self, position: usize) -> Checked<Place> {
        let Arranged { place, storage, .. } = self.stages[position];
        ensure(storage == Storage::Local, || "its storage is already chosen".into())?;
        place.ok_or_else(|| "it is computed whole, at the root; add a `compute at`".into())
    }

    pub(super) fn store_at(&mut self, position: usize, site: Option<&Site>) -> Checked {
        let computed = self.unstored(position)?;
        let is_outside = |place| {
            ensure(self.encloses(place, computed), || {
                format!("it is computed at {}, which is not inside that loop", self.site(computed))
            })
        };
        let stored = site.map(|site| self.place(site, is_outside)).transpose()?;
        let from = stored.filter(|it| it.stage == computed.stage).map_or(0, |it| it.depth + 1);
        self.with_updates(position, |stage| stage.storage = Storage::Sliding { from });
        Ok(())
    }

    pub(super) fn store_in_registers(&mut self, position: usize, step: usize) -> Checked {
        self.unstored(position)?;
        self.with_updates(position, |stage| stage.storage = Storage::Registers { step });
        Ok(())
    }

    pub(super) fn pack(&mut self, position: usize, side: Side, site: Option<&Site>) -> Checked {
        let is_rolled = |place: Place| {
            let mut around = self.stages[place.stage].nest().take(place.depth + 1);
            ensure(around.all(|l| !l.mode.is_expanded()), || {
                format!("{} is, or lies inside, an unrolled loop", self.site(place).name)
            })
        };
        let place = site.map(|site| self.place(site, is_rolled)).transpose()?;
        let arranged = &mut self.stages[position];
        let packable = arranged.stage.sides().is_some() && !arranged.stage.is_ordered();
        ensure(packable, || "it is not a sum of products".into())?;
        // Parts may be copied from a factor that is packed whole.
        let is_alike = |own: &Option<Place>| own.is_some() == place.is_some();
        let is_packed = arranged.packs.iter().any(|(own, at)| *own == side && is_alike(at));
        ensure(!is_packed, || "it is already packed".into())?;
        arranged.packs.push((side, place));
        Ok(())
    }

    /// Applies a step that depends on where all the stages are kept.
    pub(super) fn shorten(&mut self, (_, step): Numbered) -> Checked {
        let Action::Shorten(name) = &step.action else { return Ok(()) };
        let stage = self.find(&step.stage)?;
        let (root, depth) = (&self.stages[stage], self.stages[stage].depth(name)?);
        ensure(root.stage.reach.is_some(), || "it has no terms that may be left out".into())?;
        ensure(root.place.is_none(), || "only a stage at the root can be shortened".into())?;
        ensure(root.shortened.is_none(), || "it is already shortened".into())?;
        let place = Place { stage, depth };
        self.check_host(place)?;
        ensure(root.nest().take(depth + 1).all(|l| !l.reduces && !l.mode.is_expanded()), || {
            format!("{name} must lie outside the reduction and any unrolled loop")
        })?;
        let within = self.live().filter(|(n, _)| self.is_inside(*n, Place { stage, depth: 0 }));
        for (n, inner) in within {
            let slides = matches!(inner.storage, Storage::Sliding { .. });
            ensure(self.is_inside(n, place) && !slides, || {
                format!("{} must be computed and stored inside {name}", inner.name)
            })?;
        }
        self.stages[stage].shortened = Some(depth);
        Ok(())
    }

    pub(super) fn check_pack(&self, position: usize, side: Side) -> Checked {
        let packs = self.stages[position].packs.iter().filter(|(own, _)| *own == side);
        let enclosed = packs.filter_map(|(_, place)| *place).all(|it| self.is_inside(position, it));
        ensure(enclosed, || "that loop does not enclose it".into())
    }

    /// Whether the stage at `position` reads `buffer` only within `place`. Its epilogue runs outside
    /// the loops of its reduction, and a packed factor is read where it is packed.
    fn reads_inside(&self, position: usize, buffer: BufferId, place: Place) -> bool {
        let reader = &self.stages[position];
        let in_reduction =
            position == place.stage && reader.nest().take(place.depth + 1).any(|l| l.reduces);
        let in_epilogue = || reader.stage.epilogue_loads().iter().any(|(id, _)| *id == buffer);
        let packs_inside =
            |&(side, pack): &(Side, Option<Place>)| {
                reader.stage.sides().is_none_or(|sides| {
                    !sides[side as usize].iter().any(|factor| factor.reads(buffer))
                }) || pack.is_some_and(|pack| self.encloses(place, pack))
            };
        self.is_inside(position, place)
            && !(in_reduction && in_epilogue())
            && reader.packs.iter().all(packs_inside)
    }
}
