//! The text form of a step, `stage: action`.

use super::{Action, Pieces, Shares, Side, Site, Step};
use crate::Error;
use itertools::Itertools;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

/// How each action is written, for messages.
const FORMS: [&str; 23] = [
    "split LOOP by N into OUTER INNER",
    "divide LOOP among THREADS by LEAST to MOST into OUTER INNER",
    "tile LOOP… by N… into OUTER… INNER…",
    "fuse OUTER INNER into LOOP",
    "reorder LOOP…",
    "unroll LOOP",
    "vectorize LOOP",
    "parallel LOOP [on N]",
    "spread LOOP among N",
    "peel LOOP",
    "inline",
    "compute at STAGE LOOP",
    "store at STAGE LOOP | at root | in registers",
    "whole AXIS",
    "rfactor AXIS by N into STAGE LOOP",
    "rfactor AXIS among N into STAGE LOOP",
    "stage BUFFER at STAGE LOOP [as NAME]",
    "pack left|right [at STAGE LOOP]",
    "prefetch LOOP by N",
    "shorten in LOOP",
    "bind LOOP to blocks|threads",
    "bind ROWS COLUMNS TERMS to matrix",
    "double buffer LOOP",
];

impl Display for Site {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.stage, self.name)
    }
}

impl Display for Pieces {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(length) => write!(f, "by {length}"),
            Self::Among(count) => write!(f, "among {count}"),
        }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Split { name, factor, outer, inner } => {
                write!(f, "split {name} by {factor} into {outer} {inner}")
            }
            Self::Divide { name, shares: Shares { among, least, most }, outer, inner } => {
                write!(f, "divide {name} among {among} by {least} to {most} into {outer} {inner}")
            }
            Self::Tile { names, factors, outer, inner } => {
                let (factors, parts) = (factors.iter().join(" "), outer.iter().chain(inner));
                write!(f, "tile {} by {factors} into {}", names.join(" "), parts.format(" "))
            }
            Self::Fuse { outer, inner, fused } => write!(f, "fuse {outer} {inner} into {fused}"),
            Self::Reorder(names) => write!(f, "reorder {}", names.join(" ")),
            Self::Unroll(name) => write!(f, "unroll {name}"),
            Self::Vectorize(name) => write!(f, "vectorize {name}"),
            Self::Parallel(name) => write!(f, "parallel {name}"),
            Self::ParallelOn(name, tasks) => write!(f, "parallel {name} on {tasks}"),
            Self::Spread { name, among } => write!(f, "spread {name} among {among}"),
            Self::Peel(name) => write!(f, "peel {name}"),
            Self::Inline => f.write_str("inline"),
            Self::ComputeAt(site) => write!(f, "compute at {site}"),
            Self::StoreAt(Some(site)) => write!(f, "store at {site}"),
            Self::StoreAt(None) => f.write_str("store at root"),
            Self::InRegisters => f.write_str("store in registers"),
            Self::Whole(name) => write!(f, "whole {name}"),
            Self::Rfactor { axis, pieces, stage, piece } => {
                write!(f, "rfactor {axis} {pieces} into {stage} {piece}")
            }
            Self::Stage { buffer, site, name } => write!(f, "stage {buffer} at {site} as {name}"),
            Self::Pack(side, site) => {
                f.write_str(if *side == Side::Left { "pack left" } else { "pack right" })?;
                site.iter().try_for_each(|site| write!(f, " at {site}"))
            }
            Self::Prefetch { name, rate } => write!(f, "prefetch {name} by {rate}"),
            Self::Shorten(name) => write!(f, "shorten in {name}"),
            Self::Blocks(name) => write!(f, "bind {name} to blocks"),
            Self::Threads(name) => write!(f, "bind {name} to threads"),
            Self::Matrix(names) => write!(f, "bind {} to matrix", names.join(" ")),
            Self::DoubleBuffer(name) => write!(f, "double buffer {name}"),
        }
    }
}

impl Action {
    fn parse(words: &[&str]) -> Option<Self> {
        Self::parse_reshaping(words)
            .or_else(|| Self::parse_marking(words))
            .or_else(|| Self::parse_placing(words))
    }

    fn parse_reshaping(words: &[&str]) -> Option<Self> {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        Some(match *words {
            ["split", name, "by", factor, "into", outer, inner] => {
                let factor = factor.parse().ok()?;
                Self::Split { name: name.into(), factor, outer: outer.into(), inner: inner.into() }
            }
            ["divide", name, "among", among, "by", least, "to", most, "into", outer, inner] => {
                let [among, least, most] = [among, least, most].map(|number| number.parse().ok());
                let shares = Shares { among: among?, least: least?, most: most? };
                Self::Divide { name: name.into(), shares, outer: outer.into(), inner: inner.into() }
            }
            ["tile", ref rest @ ..] if rest.len() % 4 == 2 => {
                let count = rest.len() / 4;
                let (names, ["by", rest @ ..]) = rest.split_at(count) else { return None };
                let (factors, ["into", rest @ ..]) = rest.split_at(count) else { return None };
                let factors = factors.iter().map(|factor| factor.parse()).try_collect().ok()?;
                let (outer, inner) = rest.split_at(count);
                Self::Tile {
                    names: owned(names),
                    factors,
                    outer: owned(outer),
                    inner: owned(inner),
                }
            }
            ["fuse", outer, inner, "into", fused] => {
                Self::Fuse { outer: outer.into(), inner: inner.into(), fused: fused.into() }
            }
            ["reorder", ref names @ ..] => Self::Reorder(owned(names)),
            ["rfactor", axis, how @ ("by" | "among"), number, "into", stage, piece] => {
                let pieces = if how == "by" { Pieces::Of } else { Pieces::Among };
                let pieces = pieces(number.parse().ok()?);
                Self::Rfactor {
                    axis: axis.into(),
                    pieces,
                    stage: stage.into(),
                    piece: piece.into(),
                }
            }
            _ => return None,
        })
    }

    fn parse_marking(words: &[&str]) -> Option<Self> {
        Some(match *words {
            ["unroll", name] => Self::Unroll(name.into()),
            ["vectorize", name] => Self::Vectorize(name.into()),
            ["parallel", name] => Self::Parallel(name.into()),
            ["parallel", name, "on", tasks] => Self::ParallelOn(name.into(), tasks.parse().ok()?),
            ["spread", name, "among", among] => {
                Self::Spread { name: name.into(), among: among.parse().ok()? }
            }
            ["bind", name, "to", "blocks"] => Self::Blocks(name.into()),
            ["bind", name, "to", "threads"] => Self::Threads(name.into()),
            ["bind", rows, columns, terms, "to", "matrix"] => {
                Self::Matrix([rows, columns, terms].map(String::from))
            }
            ["double", "buffer", name] => Self::DoubleBuffer(name.into()),
            ["peel", name] => Self::Peel(name.into()),
            ["shorten", "in", name] => Self::Shorten(name.into()),
            ["whole", name] => Self::Whole(name.into()),
            ["prefetch", name, "by", rate] => {
                Self::Prefetch { name: name.into(), rate: rate.parse().ok()? }
            }
            _ => return None,
        })
    }

    fn parse_placing(words: &[&str]) -> Option<Self> {
        let site = |stage: &str, name: &str| Site { stage: stage.into(), name: name.into() };
        let side = |word| match word {
            "left" => Some(Side::Left),
            "right" => Some(Side::Right),
            _ => None,
        };
        let copy = |buffer: &str, site, name| Self::Stage { buffer: buffer.into(), site, name };
        Some(match *words {
            ["inline"] => Self::Inline,
            ["compute", "at", stage, name] => Self::ComputeAt(site(stage, name)),
            ["store", "at", "root"] => Self::StoreAt(None),
            ["store", "at", stage, name] => Self::StoreAt(Some(site(stage, name))),
            ["store", "in", "registers"] => Self::InRegisters,
            ["stage", buffer, "at", stage, name] => {
                copy(buffer, site(stage, name), format!("{buffer}_tile"))
            }
            ["stage", buffer, "at", stage, name, "as", tile] => {
                copy(buffer, site(stage, name), tile.into())
            }
            ["pack", word] => Self::Pack(side(word)?, None),
            ["pack", word, "at", stage, name] => Self::Pack(side(word)?, Some(site(stage, name))),
            _ => return None,
        })
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.stage, self.action)
    }
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self, Error> {
        let unnamed = || Error::about(line, "a step is written `STAGE: ACTION`");
        let (stage, action) = line.split_once(':').ok_or_else(unnamed)?;
        let words = action.split_whitespace().collect_vec();
        let action = Action::parse(&words).ok_or_else(|| Error::about(line, hint(&words)))?;
        Ok(Self { stage: stage.trim().into(), action })
    }
}

/// What could have been written in place of `words`.
fn hint(words: &[&str]) -> String {
    let verb = |form: &'static str| form.split(' ').next();
    let meant = FORMS.into_iter().filter(|form| verb(form) == words.first().copied());
    match meant.map(|form| format!("`{form}`")).join(" or ") {
        forms if forms.is_empty() => {
            let verbs = FORMS.into_iter().filter_map(verb).dedup().join(", ");
            format!("this is not a step; the steps are: {verbs}")
        }
        forms => format!("this step is written {forms}"),
    }
}
