use std::collections::HashSet;

use gpu_timed::Color;

const PALETTE: [(Color, u32); 11] = [
    (Color::RED, 0xFFFF_0000),
    (Color::GREEN, 0xFF00_FF00),
    (Color::BLUE, 0xFF00_00FF),
    (Color::YELLOW, 0xFFB5_8900),
    (Color::ORANGE, 0xFFCB_4B16),
    (Color::RED_2, 0xFFDC_322F),
    (Color::MAGENTA, 0xFFD3_3682),
    (Color::VIOLET, 0xFF6C_71C4),
    (Color::BLUE_2, 0xFF26_8BD2),
    (Color::CYAN, 0xFF2A_A198),
    (Color::GREEN_2, 0xFF85_9900),
];

#[test]
fn every_color_is_opaque() {
    for (color, argb) in PALETTE {
        assert_eq!(color.argb(), argb);
    }
    assert_eq!(Color::rgb(0x1234_5678).argb(), 0xFF34_5678);
}

#[test]
fn names_spread_over_the_whole_palette_and_nothing_else() {
    let names = (0..200).map(|layer| format!("layer {layer}"));
    let used: HashSet<_> = names.map(|name| Color::from_name(&name)).collect();
    assert_eq!(used, PALETTE.map(|(color, _)| color).into());
}

#[test]
fn a_name_keeps_its_color_between_releases() {
    // FNV-1a's published values for these three names.
    for (name, hash) in [
        ("", 0x811C_9DC5),
        ("a", 0xE40C_292C),
        ("foobar", 0xBF9C_F968_usize),
    ] {
        assert_eq!(Color::from_name(name), PALETTE[hash % 11].0);
    }
}

#[test]
fn a_prefix_is_counted_in_characters() {
    for (chars, prefix) in [(0, ""), (1, "层"), (2, "层é"), (3, "层é1"), (99, "层é1")] {
        assert_eq!(Color::from_prefix("层é1", chars), Color::from_name(prefix));
    }
}
