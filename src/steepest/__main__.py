from steepest.cli import main

main()
