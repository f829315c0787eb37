//! Orders names as a dictionary does. For ASCII this is exactly JavaScript's `localeCompare`.

/// ASCII's other characters, in the order in which they come before digits and letters.
const PUNCTUATION: &[u8] = b"\t\n\x0b\x0c\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";

/// The letter that each character from U+00C0 to U+017F is filed under, or a dot.
const BASE_LETTERS: &[u8] = b"\
    aaaaaaaceeeeiiiidnooooo.ouuuuy.saaaaaaaceeeeiiiidnooooo.ouuuuy.yaaaaaaccccccccddddeeeeeeeeeegggg\
    gggghhhhiiiiiiiiii..jjkk.llllllllllnnnnnn...oooooooorrrrrrsssssssstttt..uuuuuuuuuuuuwwyyyzzzzzz.";

/// A key that compares letters first, then accents, then case, with lower case before upper.
pub fn key(name: &str) -> Vec<u32> {
    let (mut letters, mut accents, mut cases) = (Vec::new(), Vec::new(), Vec::new());
    for character in name.chars() {
        let lower = lower_case(character);
        let base = match (lower as usize).checked_sub(0xc0).and_then(|index| BASE_LETTERS.get(index)) {
            Some(&letter) if letter != b'.' => char::from(letter),
            _ => lower,
        };
        letters.push(match PUNCTUATION.iter().position(|&mark| char::from(mark) == base) {
            Some(rank) => 1 + rank as u32,
            None => 0x80 + u32::from(base),
        });
        accents.push(u32::from(lower));
        cases.push(u32::from(lower != character));
    }
    [letters, vec![0], accents, cases].concat()
}

/// For the basic Latin, Greek and Cyrillic letters. The full Unicode table would be copied into every instance.
fn lower_case(character: char) -> char {
    match character {
        'A'..='Z' | 'À'..='Ö' | 'Ø'..='Þ' | 'Α'..='Ω' | 'А'..='Я' => {
            char::from_u32(u32::from(character) + 32).unwrap_or(character)
        }
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_in_a_dictionary() {
        let names = [
            "_a", "-a", ".a", "10", "9", "a", "A", "a b", "a_b", "a-b", "a.b", "ab", "aB", "Ab", "e", "E",
            "é", "éa", "eb", "Łódź", "z", "я",
        ];
        for pair in names.windows(2) {
            assert!(key(pair[0]) < key(pair[1]), "{pair:?}");
        }
    }
}
