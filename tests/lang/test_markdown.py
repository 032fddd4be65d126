from kedi_actors import compile_program


def test_headings_and_numbers_in_instructions_are_text_and_comments_are_not():
    program = compile_program(
        "> profile: clerk:\n"
        "    ## A comment.\n"
        "    > system:\n"
        "        ## Rules\n"
        "        # Another comment.\n"
        "        #1 is to delete nothing. # And a third.\n"
    )
    assert program._declared[0].instructions == "## Rules\n#1 is to delete nothing."
