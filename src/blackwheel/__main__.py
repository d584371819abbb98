from blackwheel.cli.main import main

main()
