//! Packages' names, versions and ranges, in npm's terms and in Python's.

#![forbid(unsafe_code)]

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use pep440_rs::VersionSpecifiers;
use semver::{Prerelease, VersionReq};

/// One version of a package. It prints as `npm:NAME@VERSION`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    /// `npm:NAME` or `pypi:NAME`.
    pub package: String,
    /// Empty if it is not known.
    pub version: String,
}

/// A package, in all of its versions or in some.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    package: String,
    range: Option<Range>,
}

#[derive(Clone, Debug, PartialEq)]
enum Range {
    Npm(Vec<VersionReq>),
    Python(VersionSpecifiers),
}

impl Release {
    pub fn npm(name: &str, version: &str) -> Self {
        Self { package: format!("npm:{name}"), version: version.into() }
    }

    pub fn python(name: &str, version: &str) -> Self {
        Self { package: format!("pypi:{}", normalized(name)), version: version.into() }
    }

    /// Reads what it prints.
    pub fn parse(text: &str) -> Self {
        let (ecosystem, rest) = text.split_once(':').unwrap_or(("", text));
        let (name, version) = name_and_version(rest);
        Self { package: format!("{ecosystem}:{name}"), version: version.into() }
    }

    pub fn name(&self) -> &str {
        self.package.split_once(':').map_or(&self.package, |(_, name)| name)
    }

    /// `None` for another package, or a version that is not well-formed.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        fn by<V: FromStr + Ord>(first: &str, second: &str) -> Option<Ordering> {
            Some(first.parse::<V>().ok()?.cmp(&second.parse().ok()?))
        }
        let is_npm = self.package.starts_with("npm:");
        let by = if is_npm { by::<semver::Version> } else { by::<pep440_rs::Version> };
        (self.package == other.package).then(|| by(&self.version, &other.version))?
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.version.is_empty() { "" } else { "@" };
        write!(f, "{}{at}{}", self.package, self.version)
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ecosystem, rest) = text.trim().split_once(':').unwrap_or_default();
        let (name, range) = name_and_version(rest);
        let is_name = |it: char| it.is_ascii_alphanumeric() || "-_.~".contains(it);
        let parts = name.strip_prefix('@').map_or(Some((name, name)), |it| it.split_once('/'));
        let is_named = parts.is_some_and(|(scope, own)| {
            [scope, own].iter().all(|it| !it.is_empty() && it.chars().all(is_name))
        });
        let (package, parsed) = match ecosystem {
            "npm" if is_named => (Release::npm(name, ""), npm_range(range).map(Range::Npm)),
            "pypi" if is_named && !name.starts_with('@') => {
                let exactly =
                    if range.starts_with(|it: char| it.is_ascii_digit()) { "==" } else { "" };
                (
                    Release::python(name, ""),
                    format!("{exactly}{range}").parse().ok().map(Range::Python),
                )
            }
            _ => return Err("it is not `npm:NAME` or `pypi:NAME`, with or without `@RANGE`".into()),
        };
        let range = match range.trim() {
            "" | "*" => None,
            _ => Some(parsed.ok_or("its range is not one such as `1.2.3` or `>=1.2,<1.4`")?),
        };
        Ok(Self { package: package.package, range })
    }
}

impl Spec {
    pub fn has_every_version(&self) -> bool {
        self.range.is_none()
    }

    /// It errs towards yes, since it names what to ban or to look for. So a range has the
    /// pre-releases of its versions, and every version that cannot be read.
    pub fn covers(&self, Release { package, version }: &Release) -> bool {
        let is_within = |range: &Range| match range {
            Range::Python(all) => version.parse().ok().is_none_or(|it: pep440_rs::Version| {
                all.contains(&it) || all.contains(&it.only_release())
            }),
            Range::Npm(any) => version.parse().ok().is_none_or(|it: semver::Version| {
                let plain = semver::Version { pre: Prerelease::EMPTY, ..it.clone() };
                any.iter().any(|range| range.matches(&it) || range.matches(&plain))
            }),
        };
        self.package.eq_ignore_ascii_case(package) && self.range.as_ref().is_none_or(is_within)
    }
}

/// Splits `NAME@VERSION`, where the name may start with `@` and the version may be absent.
pub fn name_and_version(spec: &str) -> (&str, &str) {
    let at = spec.char_indices().skip(1).find(|(_, character)| *character == '@');
    at.map_or((spec, ""), |(at, _)| (&spec[..at], &spec[at + 1..]))
}

/// A Python package's name, as indexes compare it.
pub fn normalized(name: &str) -> String {
    let parts: Vec<_> = name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect();
    parts.join("-").to_lowercase()
}

/// As npm itself decides.
pub fn npm_satisfies(version: &str, range: &str) -> bool {
    let both = version.parse().ok().zip(npm_range(range));
    both.is_some_and(|(version, any)| any.iter().any(|range| range.matches(&version)))
}

/// npm's ranges are Cargo's, but for the separators and for a version with no operator.
fn npm_range(range: &str) -> Option<Vec<VersionReq>> {
    let requirement = |range: &str| {
        if let Some((low, high)) = range.split_once(" - ") {
            return format!(">={low},<={high}");
        }
        let (mut comparisons, mut operator) = (Vec::new(), "");
        for word in range.split([' ', ',']).filter(|word| !word.is_empty()) {
            let version = word.trim_start_matches(['<', '>', '=', '^', '~']);
            if version.len() < word.len() {
                operator = &word[..word.len() - version.len()];
            }
            if !version.is_empty() {
                let is_exact = version != "*" && matches!(operator, "" | "==");
                let sign = if is_exact { "=" } else { operator };
                comparisons.push(format!("{sign}{}", version.trim_start_matches('v')));
                operator = "";
            }
        }
        comparisons.join(",")
    };
    range.split("||").map(|it| requirement(it).parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_covers_its_range_and_what_may_be_in_it() {
        let cases = [
            ("npm:@a/b", "npm:@a/b@1.0.0 npm:@a/b", "npm:b@1.0.0 npm:@a/bc@1.0.0 pypi:b@1"),
            ("npm:b@1.2.3", "npm:b@1.2.3 npm:b npm:b@odd", "npm:b@1.2.4"),
            ("npm:b@>=1.2,<1.4", "npm:b@1.2.0 npm:b@1.3.0-beta.1", "npm:b@1.1.9 npm:b@1.4.0"),
            ("npm:b@>= 1.2 < 1.4 || 2.x", "npm:b@1.3.9 npm:b@2.7.0", "npm:b@1.5.0 npm:b@3.0.0"),
            ("pypi:A_b@>=1.2,<1.4", "pypi:a-b@1.2 pypi:a-b@1.3rc1", "pypi:a-b@1.10 npm:a-b@1.2.0"),
            ("pypi:a@1.2", "pypi:a@1.2.0 pypi:a@1.2.post1", "pypi:a@1.2.1"),
        ];
        for (spec, inside, outside) in cases {
            let covers = |it| spec.parse::<Spec>().unwrap().covers(&Release::parse(it));
            inside.split(' ').for_each(|it| assert!(covers(it), "{spec} {it}"));
            outside.split(' ').for_each(|it| assert!(!covers(it), "{spec} {it}"));
        }
    }

    #[test]
    fn a_spec_that_would_cover_nothing_is_an_error() {
        for text in [
            "b",
            "npm:",
            "npm:@a",
            "npm:a/b",
            "npm:a*",
            "npm:b@latest",
            "pypi:b>=1",
            "pypi:b@^1",
            "gem:b",
        ] {
            assert!(text.parse::<Spec>().is_err(), "{text}");
        }
    }

    #[test]
    fn versions_are_ordered_as_their_registries_order_them() {
        let order = |first, second| Release::parse(first).compare(&Release::parse(second));
        assert_eq!(order("npm:a@1.10.0", "npm:a@1.9.0"), Some(Ordering::Greater));
        assert_eq!(order("pypi:a@2.0rc1", "pypi:a@2"), Some(Ordering::Less));
        assert_eq!(order("npm:a@1.0.0", "npm:b@1.0.0"), None);
    }
}
