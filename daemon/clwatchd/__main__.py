from clwatchd.app.main import main

main()
