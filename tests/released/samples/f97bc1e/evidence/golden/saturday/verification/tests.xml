<testsuite name="desk"><testcase name="test_hours"/></testsuite>
