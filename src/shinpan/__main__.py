from shinpan.cli import main

main()
