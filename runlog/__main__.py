from runlog.cli.main import main

main()
