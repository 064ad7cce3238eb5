from raven_reliability.cli import main

main()
