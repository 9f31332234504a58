from sepsis_cds.cli import main

main()
