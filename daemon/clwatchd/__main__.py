from clwatchd.cli import main

main()
