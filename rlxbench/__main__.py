from rlxbench.cli._app import main

main()
