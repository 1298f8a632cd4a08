use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::*;

/// They are named `S0`, `S1` and so on.
fn mask(secrets: &[&str]) -> Mask {
    Mask::new(&secrets.iter().enumerate().map(|(index, value)| (format!("S{index}"), value.to_string())).collect())
        .unwrap()
}

#[test]
fn a_stream_is_masked_alike_wherever_it_is_cut() {
    let mask = mask(&["abab-secret-one", "abab-secret-one-too", "app", "1234"]);
    let text = "ababab-secret-one abab-secret-one-too app apple snapp 1234.5 1234. app abab-sec";
    for size in 1..=text.len() {
        let mut pending = Pending::default();
        let mut passed = Vec::new();
        for piece in text.as_bytes().chunks(size) {
            passed.extend(mask.take(&mut pending, piece, false));
        }
        assert!(passed.ends_with(b"*** "), "{size}");
        passed.extend(mask.take(&mut pending, b"", true));
        assert_eq!(String::from_utf8(passed).unwrap(), "ab*** *** *** apple snapp 1234.5 ***. *** abab-sec", "{size}");
    }
}

#[test]
fn usual_encodings_and_single_lines_are_masked() {
    let secret = "p@ss \"word\"/+1\nthe second line";
    let mask = mask(&[secret, "it's", "app"]);
    assert_eq!(mask.text("p%40ss%20%22word%22%2F%2B1%0Athe%20second%20line, the second line"), "***, ***");
    assert_eq!(mask.text(r#"'it'\''s' 'it'"'"'s' "it\'s" it&#x27;s"#), r#"'***' '***' "***" ***"#);
    assert_eq!(mask.text("a%3Dapp one\\napp \x1b[31mapp"), "a%3D*** one\\n*** \x1b[31m***");
    assert_eq!(mask.shortened("cut in the second l…"), "cut in …");
    for user in ["", "a:", "abc:"] {
        let masked = mask.text(&STANDARD_NO_PAD.encode(format!("{user}{secret}")));
        assert!(masked.contains("***") && masked.len() <= 10, "{masked}");
    }
}

#[test]
fn an_output_is_spoilt_only_by_the_secret_part() {
    let pem = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\n-----END PRIVATE KEY-----\n";
    let key_file = r#"{"project_id": "harbour-tides", "private_key": "0123456789abcdef"}"#;
    let mask = mask(&["app", "postgres", pem, key_file, "true"]);
    let harmless = r#"["apple",true,"postgresql://db/x","-----BEGIN PRIVATE KEY-----","harbour-tides"]"#;
    assert_eq!(mask.secret_in_output(harmless), None);
    assert_eq!(mask.text("project harbour-tides"), "project ***");
    let spoilt = [(r#"{"app":1}"#, "S0"), (r#""a\nMIIEvQIBADANBgkq""#, "S2"), (r#""x0123456789abcdef""#, "S3")];
    for (json, name) in spoilt {
        assert_eq!(mask.secret_in_output(json).as_deref(), Some(name), "{json}");
    }
}

#[test]
fn a_file_is_searched_across_its_pieces() {
    let mask = mask(&["a-long-secret-value"]);
    let file = [" ".repeat((1 << 20) - 5), "a-long-secret-value".to_owned()].concat();
    assert_eq!(mask.secret_in_file(file.as_bytes()).unwrap().as_deref(), Some("S0"));
    assert_eq!(mask.secret_in_file(&file.as_bytes()[..file.len() - 1]).unwrap(), None);
}

#[test]
fn masked_json_stays_json() {
    let mask = mask(&["a\"b", "1234", "true"]);
    let json = r#"{"a\"b":["x a\"b",1234,12345,true]}"#;
    assert_eq!(mask.json(json).unwrap(), r#"{"***":["x ***","***",12345,true]}"#);
    assert_eq!(mask.json("[1]"), None);
}

#[test]
fn a_short_secret_is_a_word_beside_any_punctuation() {
    let mask = mask(&["app"]);
    assert_eq!(mask.text("‘app’ «app» 密码app是 appétit éapp"), "‘***’ «***» 密码***是 appétit éapp");
}
