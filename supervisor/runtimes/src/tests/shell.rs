use super::*;

#[test]
fn any_line_is_read_to_its_end_with_places_inside_it() {
    let pieces: Vec<&str> =
        "a-mcp,eval,exec,cd,export,case,esac,for,do,function,[[,]],A=,$A,${,$@,\
        $(,$((,(,),{,},`,',\",$',\\,;,;;,&,|,<,<<,2>,<(,@(,!,#,~/,é, , , ,\n"
            .split(',')
            .collect();
    let world = World::new();
    let shell = Command::as_given(&world.inv);
    let (mut random, mut visited) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..30_000 {
        let line: String =
            (0..random.usize(..16)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        super::super::shell::walk(
            line.as_bytes(),
            &["0".into(), "1".into()],
            &shell,
            &mut |step| {
                assert!(
                    line.get(step.span).is_some() && !step.command.words.is_empty(),
                    "{line:?}"
                );
                visited += 1;
            },
        );
    }
    assert!(visited > 10_000, "{visited}");
}
