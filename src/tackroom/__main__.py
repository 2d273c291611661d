from tackroom.cli import main

main()
