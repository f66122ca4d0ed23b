from pombo_push.cli import main

main()
