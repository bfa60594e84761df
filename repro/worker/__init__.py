"""The code that runs inside a test environment, under the tested project's interpreter.

It may use only the standard library of Python 3.9, and only relative imports: it is
loaded under another name, so that it cannot conflict with a module of the project.
"""
