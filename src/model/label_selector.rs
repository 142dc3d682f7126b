//! Label selectors as kubectl's `-l` takes them.

use std::sync::LazyLock;

use kube::core::{Expression, Selector};
use regex::Regex;

const MAX_LENGTH: usize = 4096;

/// One requirement, with the comma after it.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) ^\s* (?<not>!\s*)? (?<key>[\w./-]+)
        (?: \s* (?<sign>==|=|!=) \s* (?<value>[\w.-]*) | \s+ (?<set>in|notin) \s* \( (?<values>[\w.,\s-]*) \) )?
        \s* (?<comma>,|$)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn parse(mut text: &str) -> Result<Selector, &'static str> {
    const FORM: &str =
        "it must be a label selector of at most 4 KiB, such as app=web,tier!=db,env in (a,b),!canary";
    let mut expressions = Vec::new();
    loop {
        let term = (text.len() <= MAX_LENGTH).then(|| TERM.captures(text)).flatten().ok_or(FORM)?;
        let part = |name| term.name(name).map_or("", |part| part.as_str());
        let (key, value) = (part("key").to_owned(), part("value").to_owned());
        let values = || part("values").split(',').map(|value| value.trim().to_owned()).collect();
        expressions.push(match (part("not").is_empty(), part("sign"), part("set")) {
            (false, "", "") => Expression::DoesNotExist(key),
            (false, ..) => return Err(FORM),
            (_, "", "") => Expression::Exists(key),
            (_, "!=", _) => Expression::NotEqual(key, value),
            (_, _, "in") => Expression::In(key, values()),
            (_, _, "notin") => Expression::NotIn(key, values()),
            _ => Expression::Equal(key, value),
        });
        if part("comma").is_empty() {
            return Ok(expressions.into_iter().collect());
        }
        text = &text[term[0].len()..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectls_is_read_and_written_back() {
        let read = |text| parse(text).map(|selector| selector.to_string());
        let all = "a=1,b.io/c!=2,d in (x,y),e notin (z),f,!g,h=";
        assert_eq!(read(all).as_deref(), Ok(all));
        assert_eq!(read(" a == 1 , d in ( x , y ) ").as_deref(), Ok("a=1,d in (x,y)"));
        for wrong in ["", "a,", "a=b=c", "!a=b", "a in x", "a b", "a=b&limit=1"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
