from clwatch.cli.main import main

main()
