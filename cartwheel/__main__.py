from cartwheel.cli import main

main(prog_name="cartwheel")
